version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # Examples end with log.Fatal, as the standard library's do.
      - path: example_test\.go
        text: exitAfterDefer
formatters:
  enable:
    - gofmt
    - golines
  settings:
    golines:
      max-len: 140
      tab-len: 1
      reformat-tags: false
      chain-split-dots: false
  exclusions:
    generated: strict
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
