# Copy to .github/workflows/nxpatch.yml, and put nxpatch.pyz in tools/.
name: nxpatch
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  security-events: write

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Annotate the launches
        run: python3 tools/nxpatch.pyz lint deploy --format github
      - name: Write the same findings as SARIF
        if: ${{ !cancelled() }}
        run: python3 tools/nxpatch.pyz lint deploy --format sarif --output nxpatch.sarif
      - uses: github/codeql-action/upload-sarif@v3
        if: ${{ !cancelled() }}
        with:
          sarif_file: nxpatch.sarif
