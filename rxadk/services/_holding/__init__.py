"""How runs take turns on a session, and how no wait for one lasts for ever.

`hold` is the queue. `stalls` finds the waits that cannot end, and `reading` lets a run go on without its reader.
"""
