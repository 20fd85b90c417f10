"""Eviction and clearing of the process-wide graph caches."""

from augreg.models.graph_cache import GraphCache, clear_graph_caches


def test_get_or_create_cached_key_returns_the_same_object():
    cache = GraphCache()
    assert cache.get_or_create("a", object) is cache.get_or_create("a", object)


def test_get_or_create_full_cache_evicts_the_least_recently_used():
    cache = GraphCache(2)
    for key in "abac":
        cache.get_or_create(key, key.upper)
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]


def test_get_or_create_full_cache_evicts_before_it_creates():
    cache = GraphCache(1)
    cache.put("old", "value")
    assert cache.get_or_create("new", lambda: [cache.get("old")]) == [None]


def test_put_value_larger_than_the_capacity_changes_nothing():
    cache = GraphCache(3, len)
    cache.put("small", "xxx")
    cache.put("large", "xxxx")
    assert (cache.get("small"), cache.get("large")) == ("xxx", None)


def test_clear_graph_caches_empties_every_cache():
    caches = [GraphCache(), GraphCache(1)]
    for cache in caches:
        cache.put("key", "value")
    clear_graph_caches()
    assert [cache.get("key") for cache in caches] == [None, None]
