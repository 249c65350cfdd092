# Copy to .github/workflows/. It reports how each pull request grows the context that agents load.
name: Context audit
on: pull_request

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the audit starts from where the branch left its base
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          # A repository variable that holds what pip should install, such as git+https://HOST/contextengine@TAG.
          REQUIREMENT: ${{ vars.CONTEXTENGINE_REQUIREMENT }}
        run: pip install "${REQUIREMENT:?Set the repository variable CONTEXTENGINE_REQUIREMENT}"
      - name: Audit
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: >-
          contextengine pr-audit --repo . --base "$BASE" --head "$HEAD"
          --out-prefix "$RUNNER_TEMP/context-audit" --max-increase 20000
      - name: Show the report
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/context-audit.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: context-audit
          path: ${{ runner.temp }}/context-audit.*
