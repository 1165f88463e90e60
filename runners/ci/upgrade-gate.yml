# A GitHub Actions workflow that gates an upgrade. Copy it to .github/workflows/, and set the variables
# LOADGEN_SOURCE (a git URL for pip), CURRENT_URL and CANDIDATE_URL, and the secret STAGING_API_KEY.
name: Upgrade gate
on:
  workflow_dispatch:
  pull_request:
    paths: [deploy/vllm/**]
permissions: {contents: read}
concurrency: {group: loadgen-staging, cancel-in-progress: false}  # two experiments would load each other's fleet
jobs:
  ab:
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted  # near the fleet
    timeout-minutes: 25
    steps:
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - run: rm -rf gate && pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.LOADGEN_SOURCE }}
      - name: Compare. A regression exits 1, and an open question 3
        run: loadgen ab copilot --a "$CURRENT" --b "$CANDIDATE" --users 40 --budget 15m --out gate
        env:
          CURRENT: ${{ vars.CURRENT_URL }}
          CANDIDATE: ${{ vars.CANDIDATE_URL }}
          OPENAI_API_KEY: ${{ secrets.STAGING_API_KEY }}
      - if: always()
        run: if [ -f gate/comparison.md ]; then cat gate/comparison.md; else echo "No verdict was reached."; fi >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: loadgen-gate, path: gate}
