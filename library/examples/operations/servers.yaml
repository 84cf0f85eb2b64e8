apiVersion: infra/v1
kind: ToolServerRegistry
metadata:
  name: platform
spec:
  tool_servers:
    - id: platform
      protocol: openapi
      spec: ./openapi.yaml
      url: env:PLATFORM_URL|http://127.0.0.1:4010
      headers: {Authorization: "Bearer ${PLATFORM_TOKEN:-demo}"}
