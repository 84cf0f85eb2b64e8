# tests/tutorials/test_scenario_commands.py runs these in order, in a copy of this tutorial.
steps:
  - run: mas-ctl validate .
    says: 0 errors, 0 warnings
  - run: mas-lab benchmark run experiment.yaml --dry-run
    says: ["3 scenarios × 6 items × 1 run = 18", overlays/calculator.yaml]
  - run: mas-lab benchmark run experiment.yaml
    online: true
    says: Points over baseline
    makes: output/sums/report.html
  - run: mas-lab benchmark run experiment.yaml --runs 2
    online: true
    says: of the 36 runs already
  - run: mas-lab evaluate agent.yaml --overlay calculator --dry-run
    says: 10 items
  - run: mas-lab evaluate agent.yaml --overlay calculator --judge
    online: true
    says: The judge
    makes: output/bookkeeper/results.csv
  - run: mas-lab benchmark run experiment.yaml --scenario calculator --force --fail-under 50%
    online: true
  - run: mas-lab benchmark run experiment.yaml --scenario calculator --flavour mock
    exit: 3
    says: [6 failed, --cache-write]
    makes: output/sums/results.csv
  - run: mas-lab benchmark run experiment.yaml --scenario calculator --cache-write
    online: true
    makes: artifacts/llm_cache.json
  - run: mas-lab benchmark run experiment.yaml --scenario calculator --flavour mock --fail-under 50%
    online: true
  - run: mas-lab benchmark run experiment.yaml --flavour distributed --dry-run
    says: mas-ctl worker agent.yaml -o overlays/calculator.yaml --flavour distributed
