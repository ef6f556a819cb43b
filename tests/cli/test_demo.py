from tests.support.gemini_server import GeminiServer, call, text


def rows(out):
    return [" ".join(line.split()) for line in out.splitlines()]


def test_the_budget_answers_the_fourth_call_and_the_demo_says_why(rxadk):
    status, out, err = rxadk("demo")
    assert (status, err) == (0, "")
    assert "scripted" in rows(out)[1]
    assert sum(row.startswith("tool lookup_ledger") for row in rows(out)) == 3
    assert rows(out)[11:15] == [
        "model call 4 ANSWERED by plugin token_budget in gate_model",
        "why 40,100 of 40,000 tokens spent",
        "never asked the model",
        "reconciler This request has used up its token budget.",
    ]
    assert any(row.startswith("token_budget.gate_model") and "●" in row for row in rows(out))


def test_with_enough_budget_the_agent_finds_the_gap(rxadk):
    out = rxadk("demo", "--budget", "60000").out
    assert "payroll EUR 30.00" in out
    assert "No plugin answered" in out


def test_the_same_app_runs_on_gemini(rxadk, monkeypatch):
    assert "Set GOOGLE_API_KEY" in rxadk("demo", "--model", "gemini-3.5-flash").err
    monkeypatch.setenv("GOOGLE_API_KEY", "dummy")
    with GeminiServer([call("lookup_ledger", {"account": "savings"}, tokens=41_234), text("no")]) as server:
        out = rxadk("demo", "--model", "gemini-3.5-flash", "--base-url", server.url).out
    assert "why 41,234 of 40,000 tokens spent" in rows(out)
    assert "scripted" not in out
    assert len(server.requests) == 1


def test_the_example_can_be_chatted_with_and_each_message_has_its_own_budget(rxadk):
    _, out, err = rxadk("run", "rxadk.examples.reconciliation", stdin="go\nagain\n")
    assert out == "This request has used up its token budget.\n" * 2
    assert err.count("<- lookup_ledger") == 6
