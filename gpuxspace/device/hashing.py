"""Random numbers as a function of a key and a counter, so that no draw depends on threads, workers or device."""

from gpuxspace.device.kernels import routine
from gpuxspace.device.team import int64, uint64

_MASK = 0xFFFFFFFF


@routine
def draw(key: int, counter: int) -> int:
    """63 random bits, by SplitMix64's finaliser. A draw can be the key of further draws."""
    bits = uint64(key) + uint64(counter + 1) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((bits ^ (bits >> uint64(31))) >> uint64(1))


@routine
def below(bits: int, limit: int) -> int:
    """A draw as an integer from 0 to `limit - 1`, for a limit under 2³¹."""
    return ((bits & _MASK) * limit) >> 32


@routine
def shuffled(key: int, position: int, count: int, half_bits: int) -> int:
    """The item at one position of a random order of `range(count)`, where `count <= 4 ** half_bits`.

    A Feistel network permutes the larger range; applying it until the result fits permutes the smaller one.
    """
    mask = (1 << half_bits) - 1
    item = position
    while True:
        high, low = item >> half_bits, item & mask
        for step in range(4):
            high, low = low, high ^ (draw(key, 4 * low + step) & mask)
        item = high << half_bits | low
        if item < count:
            # The network is coarse for a handful of items; a random rotation makes each equally likely everywhere.
            item += below(key, count)
            return item - count if item >= count else item
