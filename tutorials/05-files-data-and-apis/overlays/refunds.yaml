spec:
  infra_refs: [../servers.yaml]
  tools: ["openapi:payments"]
  governance:
    hitl_on_tool: ["effect:write"]
