spec:
  tools:
    - refund
  governance:
    hitl_on_tool: [refund]
    policies:
      - name: small-refunds
        trigger: {on: tool_input, tool: refund, condition: "arguments.eur > 500"}
        action: block
        params: {message: Refunds over 500 EUR go to the shop's owner.}
