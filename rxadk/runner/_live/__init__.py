"""Live runs. Each turn of the conversation is an ordinary turn, whose model is an open socket.

_requests  ->  _media  ->  _socket  ->  _inbox  ->  _link  ->  _line (the model)  ->  _step  ->  _invocation
"""
