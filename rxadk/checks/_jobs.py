"""The jobs that a plugin may declare in `acts_as`, and the orders in which they work badly."""

# By (the job that is too early, the job that it should follow): the harm, which follows the two plugins' names.
BAD_ORDERS = {
    ("rate_limit", "maintenance"): "so a run that is turned away still counts against its user's rate",
    ("attachment", "history_filter"): "so what it adds to a request may be trimmed away",
    ("cache", "fallback"): "so the spare model's reply is still served when the first model is well again",
    ("retry", "fallback"): "so the first failure goes to the spare model before any retry",
    ("retry", "cache"): "so the cache may give a retry the very reply that it refused",
    ("circuit_breaker", "fallback"): "so it never sees the failures, and blocks the spare model when open",
    ("circuit_breaker", "retry"): "so it counts several failed attempts as one, and cannot stop a retry",
    ("timeout", "retry"): "so one limit covers all attempts, and a stalled call is never tried again",
    ("timeout", "circuit_breaker"): "so the breaker takes a stall for a cancellation, and does not count it",
}

# Two of these are the way to limit both the whole call and each attempt.
MAY_BE_DOUBLED = ("retry", "timeout")
# These miss something if an earlier plugin answers.
MUST_BE_ASKED = {"log": "the log misses that step", "instruction": "it has not seen the instruction"}
# This answers every failure, so no later plugin can.
ANSWERS_LAST = "tool_recovery"
_ANYWHERE = ("budget", "file_saver", "guardrail", "hedge", "redaction", "tracing")

JOBS = sorted({*(job for pair in BAD_ORDERS for job in pair), *MUST_BE_ASKED, ANSWERS_LAST, *_ANYWHERE})
