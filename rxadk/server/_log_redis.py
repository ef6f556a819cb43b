"""The run log of many machines. A run has three keys: a hash, a stream, and one that expires with its worker."""

import json
from typing import Any

from rxadk._extras import needs_extra
from rxadk.server._limits import Limits
from rxadk.server._log import FRAMES_PER_READ, Page, Record, Status

with needs_extra("redis", "A server with a redis_url"):
    from redis.asyncio import BlockingConnectionPool, Redis

# Every script is given the three lifetimes first, and keeps its run's keys for that long again.
_PRELUDE = """
local function is_running(run) return redis.call('HGET', run, 'status') == 'running' end
local function keep(run, frames, alive)
    redis.call('PEXPIRE', run, ARGV[1])
    redis.call('PEXPIRE', frames, ARGV[2])
    redis.call('SET', alive, 1, 'PX', ARGV[3])
    return 1
end
"""
_SCRIPTS = {
    "create": """
        if redis.call('HSETNX', KEYS[1], 'record', ARGV[4]) == 0 then return 0 end
        redis.call('HSET', KEYS[1], 'status', 'running', 'length', 0)
        return keep(unpack(KEYS))""",
    "append": """
        if not is_running(KEYS[1]) then return 0 end
        if redis.call('HGET', KEYS[1], 'length') ~= ARGV[4] then return 0 end
        for i = 6, #ARGV do
            local position = redis.call('HINCRBY', KEYS[1], 'length', 1)
            redis.call('XADD', KEYS[2], 'MINID', ARGV[5], position .. '-0', 'frame', ARGV[i])
        end
        return keep(unpack(KEYS))""",
    "end": """
        if not is_running(KEYS[1]) then return 0 end
        redis.call('HSET', KEYS[1], 'status', ARGV[4])
        return keep(unpack(KEYS))""",
    "read": """
        local run = redis.call('HMGET', KEYS[1], 'record', 'status', 'length')
        local entries = ARGV[4] and redis.call('XRANGE', KEYS[2], ARGV[4], '+', 'COUNT', ARGV[5]) or {}
        return {run[1], run[2], run[3], redis.call('EXISTS', KEYS[3]), entries}""",
    "ask_to_stop": "if is_running(KEYS[1]) then redis.call('HSET', KEYS[1], 'must_stop', 1) end",
    "renew": """
        local must_stop = {}
        for i = 1, #KEYS, 3 do
            local is_live = is_running(KEYS[i]) and keep(KEYS[i], KEYS[i + 1], KEYS[i + 2])
            table.insert(must_stop, is_live and redis.call('HEXISTS', KEYS[i], 'must_stop') or 1)
        end
        return must_stop""",
}


class RedisLog:
    def __init__(self, url: str, limits: Limits) -> None:
        timeout = limits.worker_timeout
        pool = BlockingConnectionPool.from_url(
            url, decode_responses=True, socket_timeout=timeout, timeout=timeout
        )
        self._redis = Redis.from_pool(pool)
        self._scripts = {
            name: self._redis.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()
        }
        lifetimes = (max(limits.keep_runs_for, limits.keep_events_for), limits.keep_events_for, timeout)
        self._lifetimes = [max(1, round(1000 * seconds)) for seconds in lifetimes]

    async def _call(self, script: str, run_ids: list[str], *arguments: str | int) -> Any:
        keys = [f"rxadk:1:{id}:{kind}" for id in run_ids for kind in ("run", "frames", "alive")]
        return await self._scripts[script](keys, [*self._lifetimes, *arguments])

    async def create(self, record: Record) -> bool:
        return bool(await self._call("create", [record.id], json.dumps(record)))

    async def append(self, run_id: str, after: int, frames: list[str], oldest_kept: int) -> bool:
        return bool(await self._call("append", [run_id], after, oldest_kept, *frames))

    async def end(self, run_id: str, status: Status) -> bool:
        return bool(await self._call("end", [run_id], status))

    async def read(self, run_id: str, after: int | None) -> Page | None:
        wanted = () if after is None else (after + 1, FRAMES_PER_READ)
        record, status, length, is_alive, entries = await self._call("read", [run_id], *wanted)
        if record is None:
            return None
        frames: list[str] | None = [fields[1] for _, fields in entries]
        if after is not None and after < int(length) and not (entries and entries[0][0] == f"{after + 1}-0"):
            frames = None
        return Page(
            Record(*json.loads(record)), status, status == "running" and not is_alive, int(length), frames
        )

    async def ask_to_stop(self, run_id: str) -> None:
        await self._call("ask_to_stop", [run_id])

    async def renew(self, run_ids: list[str]) -> list[str]:
        must_stop = await self._call("renew", run_ids)
        return [id for id, stop in zip(run_ids, must_stop, strict=True) if stop]

    async def close(self) -> None:
        await self._redis.aclose()
