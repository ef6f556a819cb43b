"""Live runs. Each turn of the conversation is an ordinary turn, whose model is an open socket.

_requests  ->  _outbox  ->  _socket  ->  _inbox  ->  _line (the model)  ->  _step  ->  _invocation
"""
