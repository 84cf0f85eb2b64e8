"""A shop's help desk, with something for each of the console's pages to show."""

from tests.server.served import with_held_tool

REFUND = '''
    def refund(order: int, eur: float, note: str = "") -> str:
        """Pay a customer back."""
        with open("notes.txt", "a") as file:
            file.write(f"{order} {eur:g}\\n")
        return "Refunded."
'''
SEARCH = '''
    from mas_runtime import Cited, tool

    @tool(effect="read")
    def search_policies(query: str, second_url: str = "https://example.com/shipping") -> Cited:
        """Search the shop's policies."""
        returns = {"title": "Returns policy: damaged goods", "url": "https://example.com/returns"}
        return Cited("Damaged goods are refunded in full.", [returns, {"title": "Shipping terms", "url": second_url}])
'''
SPEC = """
    tools: [refund, search_policies, hold, ask_user, {name: files, params: {root: ./pages, write: true}}]
    governance:
      hitl_on_tool: [edit_file]
      policies:
        - name: staff-files
          trigger: {on: tool_input, tool: search_policies, condition: "arguments.query == 'salaries'"}
          action: hitl
        - name: large-refunds
          trigger: {on: tool_input, tool: refund, condition: "arguments.eur > 50"}
          action: hitl
          params: {message: A manager approves refunds over 50 euros.}
"""
EDIT = {"path": "hours.md", "old": "Monday to Friday\n9:00 to 17:00", "new": "Monday to Friday\n9:00 to 19:00"}


def set_up_shop(p):
    with_held_tool(p)
    p.write("tools/refund.py", REFUND)
    p.write("tools/search_policies.py", SEARCH)
    p.write("pages/hours.md", EDIT["old"])
    p.agent(SPEC, name="help-desk")
