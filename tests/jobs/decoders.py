"""A decoder of one GroupQueryAttention, which only counts its mask."""

import numpy as np

from tests.helpers import parse

HEAD, POSITIONS = 64, 300


def counting_decoder(more_inputs="", extra="extra = Identity(half)"):
    """The nodes of `extra` make a value of that name, which is added to the logits."""
    random, cache = np.random.default_rng(0), f"float[batch, 1, past, {HEAD}]"
    present, angles = cache.replace("past", "total"), np.outer(range(POSITIONS), random.random(HEAD // 2))
    return parse(
        f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask,
                {cache} past_0_key, {cache} past_0_value)
            => (float[batch, new, 30] logits, {present} present_0_key, {present} present_0_value) {{
            x = Gather(table, input_ids)  narrow = Cast<to=6>(attention_mask)
            count = ReduceSum<keepdims=0>(narrow, axes)  last = Sub(count, one)
            sizes = Shape(attention_mask)  wide = Gather(sizes, one)  length = Cast<to=6>(wide)
            y, present_0_key, present_0_value = com.microsoft.GroupQueryAttention
                <num_heads=1, kv_num_heads=1, do_rotary=1>
                (x, "", "", past_0_key, past_0_value, last, length, cos, sin {more_inputs})
            scores = MatMul(y, head)  {extra}  logits = Add(scores, extra) }}""",
        table=random.standard_normal((30, 3 * HEAD), np.float32),
        head=random.standard_normal((HEAD, 30), np.float32),
        cos=np.cos(angles, dtype=np.float32),
        sin=np.sin(angles, dtype=np.float32),
        axes=np.array([1]),
        one=np.array(1, np.int32),
        half=np.array(0.5, np.float32),
    )
