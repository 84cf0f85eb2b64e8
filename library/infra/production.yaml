apiVersion: infra/v1
kind: LLMProxy
metadata:
  name: production
  description: OpenAI or any server like it, and other providers by provider/model names.
spec:
  client: auto
  proxy:
    api_base: env:OPENAI_BASE_URL|https://api.openai.com/v1
    api_key_env: OPENAI_API_KEY
