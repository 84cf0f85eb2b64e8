# tests/tutorials/test_scenario_commands.py runs these in order, in a copy of this tutorial.
steps:
  - run: mas-ctl validate agent.yaml
  - run: mas-ctl chat agent.yaml --flavour mock -v -q "What is the capital of France?"
    says: Paris
  - run: mas-ctl chat agent.yaml -v -q "What is the capital of France?"
    online: true
    says: Paris
  - run: mas-ctl explain agent.yaml -o overlays/tools.yaml spec.context.role
    says: overlays/tools.yaml:3
  - run: >
      mas-ctl chat agent.yaml -v -o overlays/tools.yaml --flavour mock
      -q "If Tokyo has 14 million people and Paris has 2.1 million, how many times larger is Tokyo?"
    says: AGENT -> TOOL (calculator)
  - run: >
      mas-ctl chat agent.yaml -v -o overlays/tools.yaml
      -q "If Tokyo has 14 million people and Paris has 2.1 million, how many times larger is Tokyo?"
    online: true
    says: "6."
  - run: mas-ctl chat agent.yaml --flavour mock -q "A question that nobody recorded"
    exit: 3
    says: What is the capital of France?
  - run: mas-ctl validate agent.yaml -o overlays/tools.yaml -o overlays/skills.yaml -o overlays/memory.yaml
  - run: mas-ctl validate agent-final.yaml deployments flavours overlays
  - run: mas-ctl validate agent-final.yaml --flavour prod
  - run: >
      mas-ctl chat agent.yaml -v -o overlays/memory.yaml -o overlays/memory-seed.yaml
      -q "What is the current price of Apple?"
    online: true
    says: This user buys fruit
  - run: mas-ctl chat agent.yaml -i -o overlays/tools.yaml -o overlays/mock-llm.yaml -o overlays/governance-hitl.yaml
    stdin: |
      If Tokyo has 14 million people and Paris has 2.1 million, how many times larger is Tokyo?
      y
      /reset
      If Tokyo has 14 million people and Paris has 2.1 million, how many times larger is Tokyo?
      n
      /reset
      What is the current price of Apple?
      y
      /reset
      What is the current price of Apple?
      n
      quit
    says: [wants to call calculator, Tokyo is 6.66, Tokyo is 6.33, Made-up sample, is 100 dollars, is $140]
  - run: >
      mas-ctl chat agent.yaml -o overlays/tools.yaml -o overlays/mock-llm.yaml -o overlays/governance-hitl.yaml
      --session demo -q "If Tokyo has 14 million people and Paris has 2.1 million, how many times larger is Tokyo?"
    exit: 5
    says: mas-ctl resume demo --approve
  - run: mas-ctl resume demo --approve
    says: "6."
  - run: mas-ctl chat agent.yaml -o overlays/mock-llm.yaml --plugin mas.runtime.plugins.event_log_plugin:EventLogPlugin
    stdin: What is the GDP of France?
    says: ▶ qa-agent
  - run: mas-lab plot trajectory logs/events.jsonl --format mermaid
    says: [sequenceDiagram, "User->>qa-agent: What is the GDP of France?"]
  - run: mas-lab plot trajectory logs/events.jsonl --format svg -o output/trajectory.svg
    makes: output/trajectory.svg
  - run: mas-lab plot trajectory logs/events.jsonl --format html -o output/trajectory.html
    makes: output/trajectory.html
  - run: mas-lab plot multilevel-trajectory logs/events.jsonl --session demo -o output/timeline.svg
    makes: output/timeline.svg
