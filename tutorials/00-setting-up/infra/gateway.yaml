apiVersion: infra/v1
kind: LLMProxy
metadata:
  name: gateway
spec:
  proxy:
    api_base: env:GATEWAY_URL|http://localhost:4000/v1
    api_key_env: GATEWAY_KEY
  models:
    defaults:
      llm: gpt-6-luna
