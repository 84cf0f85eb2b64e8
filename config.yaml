# `mas-ctl check` holds our own tutorials to what docs/review.md describes.
stacks:
  01-first:
    manifest: tutorials/01-building-an-agent/agent.yaml
  01-overlays:
    manifest: tutorials/01-building-an-agent/agent.yaml
    overlays: [tools, skills, memory, memory-seed, governance-hitl]
  01-mock:
    manifest: tutorials/01-building-an-agent/agent.yaml
    overlays: [tools, mock-llm]
  01-prod:
    manifest: tutorials/01-building-an-agent/agent-final.yaml
    flavour: prod
  02-team:
    manifest: tutorials/02-building-a-team/mas.yaml
    overlays: [budget]
  02-pipeline:
    manifest: tutorials/02-building-a-team/mas.yaml
    overlays: [pipeline]
  02-rewoo:
    manifest: tutorials/02-building-a-team/mas.yaml
    overlays: [single-agent, rewoo]
  02-single-agent:
    manifest: tutorials/02-building-a-team/mas.yaml
    overlays: [single-agent]
  coding:
    manifest: library/examples/coding/agent.yaml
    recordings: [library/examples/coding/recordings/*.jsonl]
  support:
    manifest: library/examples/support/agent.yaml
    recordings: [library/examples/support/recordings/*.jsonl]
  04-prod:
    manifest: tutorials/04-agents-in-ci/agent.yaml
    overlays: [refunds, prod]
    flavour: prod
    tests: [tutorials/04-agents-in-ci/tests]
    recordings: [tutorials/04-agents-in-ci/recordings/*.jsonl]
  operations:
    manifest: library/examples/operations/agent.yaml
    recordings: [library/examples/operations/recordings/*.jsonl]
