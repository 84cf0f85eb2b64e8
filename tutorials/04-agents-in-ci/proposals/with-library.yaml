manifest_libraries:
  payments: {git: ../payments, rev: main}

stacks:
  lookups:
    manifest: agent.yaml
  prod:
    manifest: agent.yaml
    overlays: ["payments:overlays/refunds.yaml", overlays/prod.yaml]
    flavour: prod
    tests: [tests/*.test.yaml]
    recordings: [recordings/*.jsonl]

require:
  approval_for: [refund]
  forbid_tools: ["shell*"]
  max_cost_usd: 2
