spec:
  tools:
    - {name: shell, params: {root: ../replies, allowed: ["wc *", "cat *"]}}
