#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

tbi_hash tbi_hash_bytes(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return (tbi_hash){hash.low64, hash.high64};
}

tbi_hash tbi_hash_more(tbi_hash before, const void *data, size_t bytes) {
    tbi_hash both[2] = {before, tbi_hash_bytes(data, bytes)};
    return tbi_hash_bytes(both, sizeof both);
}
