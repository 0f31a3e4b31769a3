# .github/workflows/config.yaml, in a repository with the bundle in config/ and its plan.toml.
# A pull request is validated without a token. A merge is published, and the job fails unless the
# generation becomes active and survives its guard.
name: config
on:
  pull_request:
  push:
    branches: [main]
    paths: ["config/**"]

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-latest
    container: { image: "${{ vars.QUORATE_IMAGE }}", options: --user root }
    steps:
      - uses: actions/checkout@v4
      - run: quorate validate config --plan plan.toml

  publish:
    if: github.event_name == 'push'
    needs: validate
    # One rollout runs at a time, so a second merge waits for the first.
    concurrency: checkout
    environment: production
    runs-on: ubuntu-latest
    container: { image: "${{ vars.QUORATE_IMAGE }}", options: --user root }
    # For a private authority, commit its ca.crt and add QUORATE_REGISTRY_CA.
    env:
      QUORATE_URL: ${{ vars.QUORATE_URL }}
      # quorate token create ci --role publisher --config checkout
      QUORATE_TOKEN: ${{ secrets.QUORATE_TOKEN }}
      MESSAGE: ${{ github.event.head_commit.message }}
    steps:
      - uses: actions/checkout@v4
      - run: >-
          quorate publish checkout config --plan plan.toml --wait --timeout 90m
          --build-id "$GITHUB_SHA" --message="$(echo "$MESSAGE" | head -n 1)"
