# tests/tutorials/test_scenario_commands.py runs these in order, in a copy of this tutorial.
steps:
  - run: git init -q -b main
  - run: git add .
  - run: git commit -qm start
  # 1. Write
  - run: mas-ctl check
    says: OK    prod  (stack, 1 replayed, 2 cases)
  # 2. Test
  - run: mas-ctl test --offline
    says: ["PASS  small refund  (tests/refunds.test.yaml:7)", 2 passed offline.]
  # 3. Record
  - run: mas-ctl test --record
    online: true
    says: 2 passed and recorded.
  # 4. Lock
  - run: mkdir -p ../payments/overlays ../payments/tools
  - run: mv overlays/refunds.yaml ../payments/overlays/
  - run: mv tools/refund.py ../payments/tools/
  - run: git -C ../payments init -q -b main
  - run: git -C ../payments add .
  - run: git -C ../payments commit -qm "Add refunds"
  - run: cp proposals/with-library.yaml config.yaml
  - run: mas-ctl lock
    says: added library payments
    makes: mas.lock
  - run: git add .
  - run: git commit -qm "Take refunds from the payments library"
  # 5. Review three changes
  - run: cp proposals/no-waiting.yaml overlays/prod.yaml
  - run: mas-ctl check
    exit: 1
    says: "overlays/prod.yaml:5:5: error: require.approval_for"
  - run: mas-ctl chat --stack prod -q "Refund my kettle."
    exit: 1
    says: require.approval_for
  - run: cp proposals/warmer.yaml overlays/prod.yaml
  - run: mas-ctl check
    exit: 1
    says:
      - "overlays/prod.yaml:5:5: error: replay of recordings/refund.jsonl: the system prompt differs"
      - "overlays/prod.yaml:5:5: error: case 'small refund': the system prompt differs"
  - run: mas-ctl diff --base main --fail-on widen
    says: context.tone added (overlays/prod.yaml:5)
  - run: mas-ctl test --record
    online: true
  - run: mas-ctl chat --stack prod -i --record recordings/refund.jsonl
    online: true
    stdin: |
      The kettle in order A-17 leaks. Please refund it.
      y
      quit
  - run: cp -R proposals/warmer-recorded/. .
  - run: mas-ctl check
    says: OK    prod  (stack, 1 replayed, 2 cases)
  - run: git restore .
  - run: cp proposals/generous.yaml overlays/prod.yaml
  - run: mas-ctl check
  - run: mas-ctl diff --base main --fail-on widen
    exit: 1
    says: [a policy that may catch less, a raised budget]
  - run: git restore .
  # 6. Open a pull request, and read its diff
  - run: cp proposals/refunds-500.yaml ../payments/overlays/refunds.yaml
  - run: git -C ../payments commit -qam "Raise the limit"
  - run: mas-ctl diff --base main
    says: "prod: no change since main."
  - run: git switch -qc upgrade
  - run: mas-ctl lock
    says: changed library payments
  - run: git commit -qam "Upgrade payments"
  - run: mas-ctl check
  - run: mas-ctl diff --base main --fail-on widen
    exit: 1
    says: ["WIDENS  policy small-refunds changed (payments:overlays/refunds.yaml:7)", library payments changed]
  - run: git switch -q main
  - run: git merge -q upgrade
  # 7. Serve the stack
  - run: mas-ctl serve --stack prod
    serves: /v1/health
    says: [Serving support at, '"stack": "prod", "libraries": {"payments": ']
  - run: mas-ctl explain --stack prod governance.policies.small-refunds.trigger.condition
    says: ['"arguments.eur > 500"', "set by payments:overlays/refunds.yaml:8"]
  # 8. Roll back
  - run: git revert --no-edit HEAD
  - run: mas-ctl explain --stack prod governance.policies.small-refunds.trigger.condition
    says: '"arguments.eur > 50"'
