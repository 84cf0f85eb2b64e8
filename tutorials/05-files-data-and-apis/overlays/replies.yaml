spec:
  tools:
    - {name: files, params: {root: ../replies, write: true}}
  governance:
    hitl_on_tool: ["effect:write"]
