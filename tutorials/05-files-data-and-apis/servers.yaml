apiVersion: infra/v1
kind: ToolServerRegistry
metadata:
  name: payments
spec:
  tool_servers:
    - id: payments
      protocol: openapi
      spec: ./openapi.yaml
      url: env:PAYMENTS_URL|https://payments.example
