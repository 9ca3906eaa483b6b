# Copy to .github/workflows/. Pushing a tag such as v0.5.18 builds what is missing, tests it and ships it.
# The runners have shelf, a container engine and the store's credentials. shelf.toml is in the repository: it declares
# the toolchain, its archs and its set. The shards hand on their objects through the store.
# If shelf.toml has [signing], the secret SHELF_SIGNING_KEY holds the text of the .key file, or awskms:KEY. shelf keeps
# it from the compiles, and only the steps that write to the store get it.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
concurrency: shelf-release

jobs:
  plan:
    runs-on: [self-hosted, gfx950] # planning probes the image, so it runs where the image already is
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
      builds: ${{ steps.plan.outputs.builds }}
    steps:
      - uses: actions/checkout@v4
      - id: plan
        run: |
          shards=$(shelf plan --shards 16 --format github-shards --save plan.json)
          builds=$(shelf plan --format github)
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
          echo "builds=$builds" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with: { name: plan, path: plan.json }

  shard:
    needs: plan
    if: ${{ fromJSON(needs.plan.outputs.shards).include[0] }}
    name: ${{ matrix.id }} ${{ matrix.shard }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.shards) }}
    runs-on: [self-hosted] # a shard needs no GPU
    continue-on-error: true # the build job compiles whatever a shard leaves
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: plan }
      - run: shelf build --plan plan.json --only "$CELLS" --shard "$SHARD"
        env:
          CELLS: ${{ matrix.only }}
          SHARD: ${{ matrix.shard }}
          SHELF_SIGNING_KEY: ${{ secrets.SHELF_SIGNING_KEY }}

  build:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' && fromJSON(needs.plan.outputs.builds).include[0] }}
    name: ${{ matrix.id }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.builds) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 1440
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: plan }
      - run: shelf build --plan plan.json --only "$CELLS"
        env:
          CELLS: ${{ matrix.only }}
          SHELF_SIGNING_KEY: ${{ secrets.SHELF_SIGNING_KEY }}

  ship:
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' && contains(fromJSON('["success", "skipped"]'), needs.build.result) }}
    runs-on: [self-hosted, gfx950]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: plan }
      # It takes the plan's wheels, runs their GPU tests and suites, and takes the set through the gate.
      - run: shelf ship "$GITHUB_REF_NAME" --plan plan.json --json > shipped.json
        env:
          SHELF_SIGNING_KEY: ${{ secrets.SHELF_SIGNING_KEY }}
      - run: jq -r '.releases[].tag' shipped.json | xargs -n 1 shelf release notes >> "$GITHUB_STEP_SUMMARY"
