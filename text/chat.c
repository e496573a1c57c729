/* Writes a chat as one text, with a flag for each byte that tells the format's from the messages'.
 * Tokens can then span both, as they did in training, while only the format's become controls. */
#include "formats.h"

typedef struct writer {
    tbt_chat_format format;
    tbt_buffer text, is_markup;
} writer;

static void add(writer *w, tb_string text, bool is_markup) {
    tbt_append(&w->text, text.bytes, text.length);
    bool *flags = tbt_extend(&w->is_markup, text.length);
    if (flags)
        memset(flags, is_markup, text.length);
}

static void add_markup(writer *w, const char *text) {
    add(w, tbt_string(text), true);
}

static tb_string without_thoughts(tb_string text) {
    const size_t mark = strlen("</think>");
    for (size_t end = text.length; end >= mark; end--) {
        if (memcmp(text.bytes + end - mark, "</think>", mark) != 0)
            continue;
        while (end < text.length && text.bytes[end] == '\n')
            end++;
        return (tb_string){text.bytes + end, text.length - end};
    }
    return text;
}

static tb_string text_of(const tbt_chat_format *f, const tb_message *m) {
    const bool is_reply = m->role == TB_ROLE_ASSISTANT;
    tb_string text = m->text.length ? m->text : tbt_string("");
    text = is_reply && f->drops_thoughts ? without_thoughts(text) : text;
    return f->trims || (is_reply && f->trims_replies) ? tbt_trim(text, true) : text;
}

static void write_chat(writer *w, int count, const tb_message *messages) {
    const tbt_chat_format *f = &w->format;
    const tb_message *system = messages->role == TB_ROLE_SYSTEM ? messages : NULL;
    if (f->system.before && (system || *f->system_header || *f->usual_system)) {
        add_markup(w, f->system.before);
        add_markup(w, f->system_header);
        add(w, system ? text_of(f, system) : tbt_string(f->usual_system), false);
        add_markup(w, f->system.after);
    }
    for (int i = system != NULL; i < count; i++) {
        const tbt_frame frame = messages[i].role == TB_ROLE_USER ? f->user : f->assistant;
        add_markup(w, frame.before);
        if (system && !f->system.before && i == (f->system_joins_last ? count - 1 : 1)) {
            add(w, system->text, false);
            add_markup(w, "\n\n");
        }
        add(w, text_of(f, &messages[i]), false);
        add_markup(w, frame.after);
    }
    add_markup(w, f->reply ? f->reply : f->assistant.before);
}

static tb_status check_messages(int count, const tb_message *messages) {
    if (count < 1 || !messages || messages[count - 1].role != TB_ROLE_USER)
        return tbt_fail(TB_ERROR_ARGUMENT, "a chat must end with a message of the user");
    const int first = messages->role == TB_ROLE_SYSTEM;
    for (int i = 0; i < count; i++) {
        const bool is_reply = (i - first) % 2;
        if (i >= first && messages[i].role != (is_reply ? TB_ROLE_ASSISTANT : TB_ROLE_USER))
            return tbt_fail(TB_ERROR_ARGUMENT, "message %d must be the %s's, since they take turns",
                            i, is_reply ? "assistant" : "user");
        TBT_TRY(tbt_check_utf8(messages[i].text));
    }
    return TB_OK;
}

tb_status tb_tokenize_chat(const tb_tokenizer *t, int count, const tb_message *messages,
                           tb_tokens *tokens) {
    if (!t || !tokens)
        return tbt_fail(TB_ERROR_ARGUMENT, "the %s is NULL",
                        t ? "place for the tokens" : "tokenizer");
    *tokens = (tb_tokens){0};
    writer w = {0};
    TBT_TRY(tbt_find_chat_format(t, &w.format));
    TBT_TRY(check_messages(count, messages));
    write_chat(&w, count, messages);
    tb_status status = w.text.failed || w.is_markup.failed
                           ? tbt_out_of_memory()
                           : tbt_encode(t, tbt_contents(&w.text), (const bool *)w.is_markup.bytes,
                                        w.format.has_start ? TB_ADD_START : 0, tokens);
    free(w.text.bytes);
    free(w.is_markup.bytes);
    return status;
}
