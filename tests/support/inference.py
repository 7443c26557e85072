"""Reads the report of an inference check."""


def outcome(report):
    """The status, and the ids of what decided it."""
    decisive = [f for f in report.findings if f.level == "error" or f.undecided]
    return report.status, [finding.id.removeprefix("inference.") for finding in decisive]


def message(report, id):
    [finding] = [finding for finding in report.findings if finding.id == f"inference.{id}"]
    return finding.message
