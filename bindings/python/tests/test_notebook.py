import os
from xml.etree import ElementTree

import numpy as np

import blockd


def rows(store):
    page = ElementTree.fromstring(store._repr_html_())
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def test_a_store_shows_its_tiers_and_its_contents_with_names_as_text():
    with blockd.serve(memory="64MiB") as store:
        store.put("<script>$x$ & 出租车\n", bytes(4 << 20), "MEMORY_ONLY")
        store.put_many({str(number): b"x" for number in range(30)}, "OFF_HEAP")
        shown = rows(store)
    assert shown[1][:4] == ["memory", "", "4.0 MiB", "64.0 MiB"]
    assert shown[5] == ["<script>$x$ & 出租车\\n", "bytes", "MEMORY_ONLY", "4.0 MiB", "-", "-"]
    assert shown[-1] == ["all the rest", "", "", "-", f"{11 * 64} B", "-"]
    assert "cannot reach a daemon" in store._repr_html_()


def test_usage_says_who_pins_an_array(store):
    store.put("weights", np.ones(1 << 20))
    weights = store.get("weights")
    usage = store.usage("weights")
    assert [share.pinned_by for share in usage.largest] == [[os.getpid()]]
    assert usage.clients[0].pins.off_heap >= weights.nbytes


def test_usage_counts_cached_results_under_their_function():
    with blockd.serve() as store:

        @store.cached(level="MEMORY_ONLY")
        def ones(count):
            return np.ones(count)

        results = [ones(count << 17) for count in (1, 2, 1, 2)]
        usage = store.usage()
    [share] = usage.largest
    assert (share.kind, share.blocks, share.pinned_by) == ("function", 2, [os.getpid()])
    assert share.name.endswith("ones")
    assert share.stored.memory == usage.tiers.memory.stored >= sum(r.nbytes for r in results[:2])
