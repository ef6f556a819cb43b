"""What the other packages use of `rxadk.data`. It is outside the compatibility promise."""

from rxadk.data._content import (
    OWN_CALL_ID_PREFIX,
    content,
    new_call_id,
    parts_of,
    result_part,
    text_of,
    text_part,
    with_role,
)
from rxadk.data._copy_on_read import CopyOnRead, Shared, Start, peek, peek_back
from rxadk.data._copying import clone, clone_to_keep, keep_only_one, maker, replace
from rxadk.data._equality import same_value
from rxadk.data._event import (
    OUTCOME_MARK,
    REFUSED_BY,
    SUMMARY_MARK,
    USED_MARK,
    copy_actions,
    copy_event,
    ends_turn,
    outcome_of,
    refused_by,
)
from rxadk.data._json import json_safe, jsonable, to_json
from rxadk.data._limits import MAX_DEPTH, MAX_ITEMS, check_message, check_name, excess
from rxadk.data._live import MAX_QUEUED, OVERHEAD, size_of
from rxadk.data._response import replacement
from rxadk.data._state import (
    apply_delta,
    is_removed,
    is_temp,
    private_copy,
    refusal,
    split_by_scope,
    storable,
)
from rxadk.data._value import Value, new_id
