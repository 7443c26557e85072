# The whole repository is read at once, since a launch may draw on files that did not change.
- id: nxpatch-lint
  name: nxpatch lint
  description: Judge the vLLM launches for AWS Neuron in this repository.
  entry: nxpatch lint
  args: ["."]
  language: python
  pass_filenames: false
  require_serial: true
