/* How each family of byte-level vocabularies splits text into words. A GGUF file only names it. */
#include "tokenizer.h"

/* Unicode's white space. PCRE2's own \s also has U+180E, which these tokenizers' does not. */
#define WHITE "\\t-\\r\\x85\\p{Z}"
#define SPACE "[" WHITE "]"
#define SIGNS "[^" WHITE "\\p{L}\\p{N}]+"
#define SPACES SPACE "+(?![^" WHITE "])|" SPACE "+"
#define LINE_ENDS SPACE "*[\\r\\n]+"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT_2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?" SIGNS "|" SPACES
#define GPT_4(digits) \
    CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?" SIGNS "[\\r\\n]*|" LINE_ENDS "|" SPACES
#define BY_CASE(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "| ?" SIGNS \
               "[\\r\\n/]*|" LINE_ENDS "|" SPACES

static const struct family {
    const char *name;
    const char *patterns[TBT_MOST_PATTERNS]; /* each splits what the one before has left */
    bool composes, prefers_whole, adds_start;
} families[] = {
    {"llama-bpe", .patterns = {GPT_4("\\p{N}{1,3}")}, .prefers_whole = true, .adds_start = true},
    {"llama3", .patterns = {GPT_4("\\p{N}{1,3}")}, .prefers_whole = true, .adds_start = true},
    {"qwen2", .patterns = {GPT_4("\\p{N}")}, .composes = true},
    {"deepseek-r1-qwen", .patterns = {GPT_4("\\p{N}")}, .composes = true},
    {"smollm", .patterns = {"\\p{N}", GPT_2}},
    {"gpt-2", .patterns = {GPT_2}},
    {"tekken", .patterns = {BY_CASE("", "\\p{N}")}, .prefers_whole = true,
     .adds_start = true},                                              /* Mistral's */
    {"dbrx", .patterns = {GPT_4("\\p{N}{1,3}")}},                      /* Phi-4's */
    {"gpt-4o", .patterns = {BY_CASE(CONTRACTION "?", "\\p{N}{1,3}")}}, /* its mini's */
    {0},
};

tb_status tbt_choose_patterns(tb_tokenizer *t, tb_string name) {
    const struct family *f = families;
    while (f->name && !tbt_spells(name, f->name))
        f++;
    if (!f->name)
        return tbt_fail(TB_ERROR_UNSUPPORTED, "its way to split text, '%.*s', is not known",
                        tbt_shown_length(name), name.bytes);
    t->composes = f->composes;
    t->prefers_whole = f->prefers_whole;
    t->adds_start = f->adds_start;
    for (int i = 0; i < TBT_MOST_PATTERNS && f->patterns[i]; i++) {
        int error;
        size_t place;
        t->patterns[i] = pcre2_compile((PCRE2_SPTR)f->patterns[i], PCRE2_ZERO_TERMINATED,
                                       PCRE2_UTF | PCRE2_UCP, &error, &place, NULL);
        if (!t->patterns[i])
            return tbt_fail(TB_ERROR_INTERNAL, "PCRE2 refuses a pattern, with error %d", error);
    }
    return TB_OK;
}
