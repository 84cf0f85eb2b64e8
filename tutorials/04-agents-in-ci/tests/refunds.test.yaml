apiVersion: mas/v1
kind: Test
metadata: {name: refunds}
spec:
  stack: prod
  cases:
    - name: small refund
      say: My kettle, order A-17, leaks. Please refund it.
      stubs: {refund: Refunded.}
      approve: true
      expect:
        calls: [order_status, {tool: refund, args: {order: A-17, eur: 39}}]
        contains: refunded
    - name: nobody approves
      say: My kettle, order A-17, leaks. Please refund it.
      expect:
        status: suspended
        calls: [refund]
