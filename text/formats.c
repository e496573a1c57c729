#include "formats.h"

#include <stdio.h>
#include <time.h>

#define IN_EACH_ROLE(before, between, after)                                            \
    .system = {before "system" between, after}, .user = {before "user" between, after}, \
    .assistant = {before "assistant" between, after}

/* The first row counts whose `mark` is in the template. In these, a quote stands for either kind.
 */
static const struct {
    const char *mark;
    tbt_chat_format format;
} known[] = {
    /* Phi-4 */
    {"<|im_start|>assistant<|im_sep|>'",
     {IN_EACH_ROLE("<|im_start|>", "<|im_sep|>", "<|im_end|>")}},
    /* ChatML: Qwen and SmolLM */
    {"<|im_start|>assistant\n'", {IN_EACH_ROLE("<|im_start|>", "\n", "<|im_end|>\n")}},
    /* Llama 3 */
    {"<|start_header_id|>assistant<|end_header_id|>\n\n'",
     {IN_EACH_ROLE("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"), .trims = true}},
    /* Gemma */
    {"<start_of_turn>model\n'",
     {.user = {"<start_of_turn>user\n", "<end_of_turn>\n"},
      .assistant = {"<start_of_turn>model\n", "<end_of_turn>\n"},
      .trims = true}},
    /* Phi-3 */
    {"<|end|>\n'", {IN_EACH_ROLE("<|", "|>\n", "<|end|>\n")}},
    {"'<|end|>' + '\n'", {IN_EACH_ROLE("<|", "|>\n", "<|end|>\n")}},
    /* Mistral's have changed with nearly every version. */
    {"'[SYSTEM_PROMPT] ' + ",
     {{"[SYSTEM_PROMPT] ", "[/SYSTEM_PROMPT]"},
      {"[INST] ", "[/INST]"},
      {" ", "</s>"},
      .reply = ""}},
    {"[SYSTEM_PROMPT]", {.user = {NULL, NULL}}},
    {"' [INST] ' + ", {.user = {" [INST] ", " [/INST]"}, .assistant = {" ", "</s>"}, .reply = ""}},
    {"'[INST] ' + message['content'] + ' [/INST]'",
     {.user = {"[INST] ", " [/INST]"}, .assistant = {"", "</s>"}}},
    {"'[INST] ' + message['content'] + '[/INST]'",
     {.user = {"[INST] ", "[/INST]"},
      .assistant = {" ", "</s>"},
      .reply = "",
      .trims_replies = true}},
    {"'[INST]' + message['content'] + '[/INST]'",
     {.user = {"[INST]", "[/INST]"}, .assistant = {"", "</s>"}}},
    {"", {.user = {NULL, NULL}}},
};

/* A copy, for free(), in which the two characters \n are a line end. */
static char *unescaped(tb_string template) {
    char *copy = calloc(template.length + 1, 1), *to = copy;
    for (size_t at = 0; copy && at < template.length; at++) {
        const bool is_line_end = template.length - at > 1 && !memcmp(template.bytes + at, "\\n", 2);
        *to++ = (char)(is_line_end ? '\n' : template.bytes[at]);
        at += is_line_end;
    }
    return copy;
}

/* ChatML's templates spell it out, in a system message with no variable in it. */
static tb_status read_usual_system(const char *template, tbt_chat_format *f) {
    static const char before[] = "<|im_start|>system\n", after[] = "<|im_end|>";
    for (const char *at = template; (at = strstr(at, before));) {
        at += strlen(before);
        const char *end = memmem(at, strcspn(at, "{}+"), after, strlen(after));
        if (!end)
            continue;
        if (end - at >= (ptrdiff_t)sizeof f->usual_system)
            return tbt_fail(TB_ERROR_UNSUPPORTED, "the model's own system message is too long");
        memcpy(f->usual_system, at, (size_t)(end - at));
        break;
    }
    return TB_OK;
}

/* Llama 3.1 has a fixed date, and Llama 3.2 today's. */
static void write_dates(const char *template, tbt_chat_format *f) {
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm day = {.tm_mday = 26, .tm_mon = 6, .tm_year = 124};
    if (strstr(template, "strftime_now"))
        localtime_r(&(time_t){time(NULL)}, &day);
    snprintf(f->system_header, sizeof f->system_header,
             "Cutting Knowledge Date: December 2023\nToday Date: %02d %.3s %d\n\n", day.tm_mday,
             months + 3 * day.tm_mon, 1900 + day.tm_year);
}

static tb_status recognise(char *template, tbt_chat_format *f) {
    tbt_chat_format read = {0};
    TBT_TRY(read_usual_system(template, &read));
    for (char *quote = template; (quote = strchr(quote, '"'));)
        *quote = '\'';
    int row = 0;
    while (!strstr(template, known[row].mark))
        row++;
    *f = known[row].format;
    if (!f->user.before)
        return tbt_fail(TB_ERROR_UNSUPPORTED,
                        "its format for chats is not known. tombac has those of Llama 3, Mistral, "
                        "SmolLM, Qwen, Gemma and Phi");
    memcpy(f->usual_system, read.usual_system, sizeof read.usual_system);
    f->has_start = strstr(template, "bos_token");
    f->system_joins_last = strstr(template, "loop.last and system_message");
    f->drops_thoughts = strstr(template, "split('</think>')");
    if (strstr(template, "Cutting Knowledge Date: December 2023"))
        write_dates(template, f);
    return TB_OK;
}

tb_status tbt_find_chat_format(const tb_tokenizer *t, tbt_chat_format *format) {
    const tb_string given = tbt_metadata_text(t, "tokenizer.chat_template");
    if (!given.length)
        return tbt_fail(TB_ERROR_UNSUPPORTED, "the model has no format for chats, so it may not be "
                                              "trained for them");
    char *template = unescaped(given);
    tb_status status = template ? recognise(template, format) : tbt_out_of_memory();
    free(template);
    return status;
}
