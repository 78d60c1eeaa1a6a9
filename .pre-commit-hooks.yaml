- id: wheelguard
  name: wheelguard
  description: Scan the wheels of each changed lock file for conflicts between native libraries.
  # Without -I, a module of the project could take the place of one that wheelguard imports.
  entry: python -I -m wheelguard.cli.pre_commit
  language: python
  files: (^|/)((uv|poetry|pdm)\.lock|pylock(\.[^./]+)?\.toml|requirements\.txt)$
  # A scan uses all cores by itself.
  require_serial: true
