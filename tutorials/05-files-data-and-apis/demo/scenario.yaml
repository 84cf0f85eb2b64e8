# tests/tutorials/test_scenario_commands.py runs these in order, in a copy of this tutorial.
steps:
  - run: mas-ctl knowledge search agent.yaml "kettle warranty"
    says: "policies/returns.md: Returns > Warranty"
  - run: mas-ctl chat agent.yaml --flavour mock -q "How long is the warranty on a kettle?"
    says: ["refunded in full [1].", "[1] policies/returns.md: Returns > Warranty"]
  - run: mas-ctl chat agent.yaml --flavour mock -o orders --session ada -v -q "What did Ada pay for the thing that broke?"
    exit: 5
    says: ["AGENT -> TOOL (sql)", "Which of Ada's items broke?"]
  - run: mas-ctl resume ada --answer kettle
    says: Ada paid 39 EUR for the kettle.
  - run: mas-ctl chat agent.yaml --flavour mock -o replies --session reply -q "Put 39 EUR into the reply to Ada."
    exit: 5
    says: +We will refund 39 EUR.
  - run: mas-ctl resume reply --approve
  - run: cat replies/ada.txt
    says: We will refund 39 EUR.
  - run: mas-ctl chat agent.yaml --flavour mock -o shell -v -q "Count the words in ada.txt, then show ../orders.sql."
    says: ["14 ada.txt", "No such file or directory"]
  - run: mas-ctl chat agent.yaml --flavour mock -o refunds --session refund -q "Refund 39 EUR on order 17."
    exit: 5
    says: 'refund_order {"order": 17, "body": {"eur": 39}}'
  - run: mas-ctl resume refund --deny
    says: I did not make it
  - run: mas-ctl explain agent.yaml -o orders -o replies -o shell -o refunds
    says:
      - orders.db, read-only (from overlays/orders.yaml:3)
      - replies, writable (from overlays/replies.yaml:3)
      - POST /orders/{order}/refunds of the API payments (from overlays/refunds.yaml:3)
