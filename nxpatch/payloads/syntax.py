"""Compiles the sources on standard input, without running them, and prints the errors."""

import marshal
import sys

errors = {}
for name, source in marshal.loads(sys.stdin.buffer.read()).items():
    try:
        compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        errors[name] = (error.lineno or 0, error.msg, error.text or "")
    except (ValueError, RecursionError, MemoryError) as error:
        errors[name] = (0, str(error) or "it is too deeply nested", "")
print(ascii(errors))
