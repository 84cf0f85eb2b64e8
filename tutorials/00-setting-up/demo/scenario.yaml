# tests/tutorials/test_scenario_commands.py runs these in order, in a copy of this tutorial.
steps:
  - run: mas-ctl --version
    says: mas-ctl
  - run: mas-ctl init hello
  - run: mas-ctl validate hello/agent.yaml infra/gateway.yaml
  - run: mas-ctl explain hello/agent.yaml --infra-ref infra/gateway.yaml
    says: gpt-6-luna at gateway
  - run: mas-ctl chat hello/agent.yaml --flavour mock -q "Hello"
    exit: 3
    says: holds no questions yet
  - run: mas-ctl chat hello/agent.yaml -q "What is the capital of France?"
    online: true
    says: Paris
