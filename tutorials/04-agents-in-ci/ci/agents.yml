# Copy this to .github/workflows/. It expects a requirements.txt that pins mas-ctl and what your tools import.
# Both jobs fetch the git libraries at the commits in mas.lock, so the runner's git must be able to read them.
name: Agents
on: pull_request
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      # This enforces `require` and mas.lock, and replays each stack's tests and recordings with no model.
      # Replaying imports the pull request's code, so this job has no secrets and cannot write.
      - run: mas-ctl check --format github

  diff:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install what the base pins, so that nothing of the pull request runs here
        run: |
          git show "$BASE:requirements.txt" > "$RUNNER_TEMP/requirements.txt"
          cd "$RUNNER_TEMP" && pip install -r requirements.txt
      - name: Describe the change
        run: |
          mas-ctl diff --base "$BASE" --format markdown > "$RUNNER_TEMP/diff.md"
          cat "$RUNNER_TEMP/diff.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Comment on the pull request
        # One from a fork gets a token that cannot comment.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/diff.md" --edit-last --create-if-none
      - name: Fail if the agent's powers widen
        run: mas-ctl diff --base "$BASE" --fail-on widen
