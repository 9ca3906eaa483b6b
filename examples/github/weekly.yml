# Copy to .github/workflows/. It opens a pull request for each pin that is behind upstream. A job fails where a patch
# conflicts; `shelf bump` on your own machine then stops at that conflict.
# The runners have shelf, git, jq and gh. The repository's settings must let Actions create pull requests. One that is
# opened with GITHUB_TOKEN starts no workflow, so use an app's token if your checks are to run on it.
name: weekly
on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
concurrency: shelf-weekly

jobs:
  outdated:
    runs-on: [self-hosted] # neither job needs a GPU or the image
    outputs:
      pins: ${{ steps.find.outputs.pins }}
    steps:
      - uses: actions/checkout@v4
      - id: find
        run: |
          shelf outdated --pins-only --json > "$RUNNER_TEMP/pins.json"
          jq -r '.recipes[] | select(.status == "unreachable") | "::warning::\(.recipe): \(.detail | @json)"' "$RUNNER_TEMP/pins.json"
          pins=$(jq -c '[.recipes[] | select(.status == "outdated") | {recipe, latest, bump}]' "$RUNNER_TEMP/pins.json")
          echo "pins=$pins" >> "$GITHUB_OUTPUT"

  bump:
    needs: outdated
    if: ${{ needs.outdated.outputs.pins != '[]' }}
    name: ${{ matrix.pin.recipe }}
    strategy:
      fail-fast: false
      matrix:
        pin: ${{ fromJSON(needs.outdated.outputs.pins) }}
    runs-on: [self-hosted]
    permissions:
      contents: write
      pull-requests: write
    env:
      PIN: ${{ toJSON(matrix.pin) }}
    steps:
      - uses: actions/checkout@v4
      - name: Move the pin
        run: |
          mapfile -t arguments < <(jq -r '.bump[]' <<< "$PIN")
          shelf bump "${arguments[@]}" > "$RUNNER_TEMP/report.txt"
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        # Each version has its own branch, which is pushed once: people's commits there stay, and so does a refusal.
        run: |
          branch=bump/$(jq -r '.bump + [.latest] | join("-") | gsub("[^A-Za-z0-9]+"; "-") | ltrimstr("-")' <<< "$PIN")
          title=$(head -n 1 "$RUNNER_TEMP/report.txt")
          if [ -z "$(git ls-remote origin "refs/heads/$branch")" ]; then
            git add --all
            git -c user.name="shelf bump" -c user.email=shelf@invalid commit --message "$title"
            git push origin "HEAD:refs/heads/$branch"
          fi
          if [ "$(gh pr list --head "$branch" --state all --json number --jq length)" = 0 ]; then
            sed 's/^/    /' "$RUNNER_TEMP/report.txt" | gh pr create --head "$branch" --title "$title" --body-file -
          fi
