/* Byte-pair encoding of one word, in n log n time: a heap holds the neighbours that could merge. */
#include <utf8proc.h>

#include "tokenizer.h"

/* A piece of the word. It is kept under the place where it starts. */
typedef struct symbol {
    int32_t before; /* where the one before starts, or -1 */
    int32_t end;    /* zero once it has become part of that one */
} symbol;

/* Two symbols, from `start` to `end`. It is out of date once either has merged with another. */
typedef struct pair {
    double rank; /* the lowest merges first */
    int32_t start, end;
} pair;

typedef struct merger {
    const tb_tokenizer *tokenizer;
    const char *word;
    int32_t length;
    symbol *symbols;
    pair *heap;
    size_t heap_size;
    char *key; /* room to spell a merge */
} merger;

static bool precedes(pair a, pair b) {
    return a.rank < b.rank || (a.rank == b.rank && a.start < b.start);
}

static void push(merger *m, pair p) {
    size_t at = m->heap_size++;
    for (; at && precedes(p, m->heap[(at - 1) / 2]); at = (at - 1) / 2)
        m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = p;
}

static pair pop(merger *m) {
    const pair first = m->heap[0], last = m->heap[--m->heap_size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < m->heap_size; at = child) {
        child += child + 1 < m->heap_size && precedes(m->heap[child + 1], m->heap[child]);
        if (!precedes(m->heap[child], last))
            break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return first;
}

static int32_t token_of(const merger *m, int32_t start, int32_t end) {
    return tbt_table_find(&m->tokenizer->normal,
                          (tb_string){m->word + start, (size_t)(end - start)});
}

/* Offers the symbol at `start` and the one after it, if their merge makes a token. */
static void offer(merger *m, int32_t start) {
    const tb_tokenizer *t = m->tokenizer;
    if (start < 0 || m->symbols[start].end == m->length)
        return;
    const int32_t middle = m->symbols[start].end, end = m->symbols[middle].end;
    const int32_t id = token_of(m, start, end);
    if (id >= 0 && t->scores) {
        push(m, (pair){-t->scores[id], start, end});
    } else if (id >= 0) {
        const size_t left = (size_t)(middle - start), right = (size_t)(end - middle);
        memcpy(m->key, m->word + start, left);
        m->key[left] = ' ';
        memcpy(m->key + left + 1, m->word + middle, right);
        const int32_t rank = tbt_table_find(&t->merges, (tb_string){m->key, left + 1 + right});
        if (rank >= 0)
            push(m, (pair){rank, start, end});
    }
}

static void merge_all(merger *m) {
    symbol *s = m->symbols;
    for (int32_t at = 0, before = -1; at < m->length; before = at, at = s[at].end) {
        s[at] = (symbol){before, at + utf8proc_utf8class[(uint8_t)m->word[at]]};
        offer(m, before);
    }
    while (m->heap_size) {
        const pair p = pop(m);
        const int32_t middle = s[p.start].end;
        if (!middle || middle >= p.end || s[middle].end != p.end)
            continue;
        s[middle].end = 0;
        s[p.start].end = p.end;
        if (p.end < m->length)
            s[p.end].before = p.start;
        offer(m, s[p.start].before);
        offer(m, p.start);
    }
}

/* A character that SentencePiece has no token for is spelled in bytes. */
static void add_symbol(const merger *m, int32_t start, int32_t end, tbt_buffer *ids) {
    const tb_tokenizer *t = m->tokenizer;
    const int32_t id = token_of(m, start, end);
    if (id >= 0)
        tbt_append_id(ids, id);
    for (int32_t at = start; id < 0 && at < end; at++) {
        const int32_t byte = t->byte_tokens[(uint8_t)m->word[at]];
        if (byte >= 0 || (at == start && t->unknown >= 0))
            tbt_append_id(ids, byte >= 0 ? byte : t->unknown);
    }
}

void tbt_merge(const tb_tokenizer *t, tb_string word, tbt_buffer *scratch, tbt_buffer *ids) {
    const int32_t whole = t->prefers_whole ? tbt_table_find(&t->normal, word) : -1;
    if (whole >= 0) {
        tbt_append_id(ids, whole);
        return;
    }
    /* Each merge takes one pair from the heap, and offers two. */
    const size_t most_pairs = 2 * word.length;
    scratch->length = 0;
    pair *room =
        tbt_extend(scratch, most_pairs * sizeof(pair) + word.length * (sizeof(symbol) + 1) + 1);
    if (!room)
        return;
    merger m = {t, word.bytes, (int32_t)word.length, (symbol *)(room + most_pairs), .heap = room};
    m.key = (char *)(m.symbols + word.length);
    merge_all(&m);
    for (int32_t at = 0; at < m.length; at = m.symbols[at].end)
        add_symbol(&m, at, m.symbols[at].end, ids);
}
