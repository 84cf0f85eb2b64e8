spec:
  tools:
    - {name: sql, params: {path: ../orders.db}}
    - ask_user
