/* The commands generate and chat. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files.h"
#include "job.h"
#include "terminal.h"
#include "tombac/text.h"

typedef struct speaker {
    job job;
    tb_tokenizer *tokenizer;
    tb_generator *generator;
    tb_sampling sampling;
} speaker;

static void open_speaker(speaker *s, const options *o) {
    s->job = open_job(o, "auto");
    check(tb_tokenizer_create(s->job.model, &s->tokenizer), o->model);
    const tb_generator_desc desc = {.size = sizeof desc, .context = o->text.context};
    check(tb_generator_create(s->job.model, &desc, &s->generator), o->model);
    const tb_tokens *stops = tb_tokenizer_stop_tokens(s->tokenizer);
    s->sampling = o->text.sampling;
    s->sampling.seed = o->has_seed ? &o->seed : NULL;
    s->sampling.stop_count = (int)stops->count;
    s->sampling.stop_tokens = stops->ids;
}

static void close_speaker(speaker *s) {
    tb_generator_free(s->generator);
    tb_tokenizer_free(s->tokenizer);
    close_job(&s->job);
}

/* A model's words may not drive a terminal, but a file or a pipe gets them as they are. */
static void print_words(const char *text, size_t length) {
    if (isatty(STDOUT_FILENO))
        print_lines(stdout, text);
    else
        fwrite(text, 1, length, stdout);
    if (fflush(stdout) != 0)
        fail("cannot write the output: %s", strerror(errno));
}

typedef struct speech {
    int64_t count;      /* of new tokens */
    double first, last; /* when the first and the last of them came */
} speech;

/* Prints tokens as they come, until the conversation ends. A `reply` also goes to that file, and
 * loses the space that its first word may start with. */
static speech speak(const speaker *s, FILE *reply) {
    speech made = {0};
    tb_text_stream stream = {0};
    for (int32_t token = 0; token >= 0;) {
        check(tb_generator_step(s->generator, &token), NULL);
        if (!made.count)
            made.first = seconds_now();
        if (token >= 0)
            made.count++, made.last = seconds_now();
        char *text;
        size_t length;
        check(tb_detokenize(s->tokenizer, token >= 0, &token, &stream, &text, &length), NULL);
        const size_t skipped = reply && made.count == 1 && *text == ' ';
        print_words(text + skipped, length - skipped);
        if (reply)
            fwrite(text + skipped, 1, length - skipped, reply);
        tb_text_free(text);
    }
    if (reply || isatty(STDOUT_FILENO))
        print_words("\n", 1);
    if (tb_generator_ending(s->generator, 0) == TB_ENDED_BY_CONTEXT)
        fputs("tombac: the context is full; --context gives a longer one\n", stderr);
    return made;
}

static void report_rates(int64_t prompt, double start, speech made) {
    fprintf(stderr, "%" PRId64 " tokens of prompt in %.2f s (%.1f a second), %" PRId64 " new",
            prompt, made.first - start, (double)prompt / (made.first - start), made.count);
    if (made.count > 1)
        fprintf(stderr, " (%.1f a second)", (double)(made.count - 1) / (made.last - made.first));
    fputc('\n', stderr);
}

/* Without the mark that some editors start a file with. */
static tb_string typed_text(const char *text, size_t length) {
    const size_t mark = length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    return (tb_string){text + mark, length - mark};
}

void generate_text(const options *o) {
    enum { LONGEST_PROMPT = (1 << 26) + 4 }; /* just past what the tokenizer takes */
    const char *given = o->text.prompt;
    size_t length = given ? strlen(given) : 0;
    char *file = given ? NULL : read_file(o->text.prompt_file, LONGEST_PROMPT, &length);
    const tb_string text = typed_text(given ? given : file, length);
    speaker s;
    open_speaker(&s, o);
    tb_tokens prompt;
    const int flags = TB_ADD_START | (o->text.reads_controls ? TB_READ_CONTROLS : 0);
    check(tb_tokenize(s.tokenizer, text.bytes, text.length, flags, &prompt), o->text.prompt_file);
    const double start = seconds_now();
    check(tb_generator_start(s.generator, 0, prompt.count, prompt.ids, &s.sampling, NULL), NULL);
    report_rates(prompt.count, start, speak(&s, NULL));
    tb_tokens_free(&prompt);
    free(file);
    close_speaker(&s);
}

/* The messages so far. Each one's text is from malloc. */
typedef struct history {
    tb_message *messages;
    int count;
} history;

static void add_message(history *h, tb_role role, tb_string text) {
    tb_message *more = allocate((size_t)h->count + 1, sizeof *more);
    for (int i = 0; i < h->count; i++)
        more[i] = h->messages[i];
    free(h->messages);
    h->messages = more;
    text.bytes = memcpy(allocate(text.length + 1, 1), text.bytes, text.length);
    more[h->count++] = (tb_message){role, text};
}

static void drop_message(history *h) {
    free((char *)h->messages[--h->count].text.bytes);
}

static tb_status reply_to(const speaker *s, history *h) {
    tb_tokens prompt;
    tb_status status = tb_tokenize_chat(s->tokenizer, h->count, h->messages, &prompt);
    if (status == TB_OK)
        status = tb_generator_start(s->generator, 0, prompt.count, prompt.ids, &s->sampling, NULL);
    tb_tokens_free(&prompt);
    if (status != TB_OK)
        return status;
    char *text = NULL;
    size_t length = 0;
    FILE *reply = open_memstream(&text, &length);
    if (reply)
        speak(s, reply);
    if (!reply || fclose(reply) != 0)
        fail("out of host memory");
    add_message(h, TB_ROLE_ASSISTANT, (tb_string){text, length});
    free(text);
    return TB_OK;
}

/* Fails before anyone has typed, if the model has no format that is known. */
static void check_format(const speaker *s) {
    tb_tokens tokens;
    check(tb_tokenize_chat(s->tokenizer, 1, &(tb_message){.role = TB_ROLE_USER}, &tokens),
          s->job.options->model);
    tb_tokens_free(&tokens);
}

void chat(const options *o) {
    speaker s;
    open_speaker(&s, o);
    check_format(&s);
    history h = {0};
    if (o->text.system)
        add_message(&h, TB_ROLE_SYSTEM, typed_text(o->text.system, strlen(o->text.system)));
    const bool is_typed = isatty(STDIN_FILENO);
    char *line = NULL;
    for (size_t room = 0;;) {
        fputs(is_typed ? "> " : "", stderr);
        ssize_t length = getline(&line, &room, stdin);
        if (length < 0)
            break;
        while (length && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            length--;
        if (!length)
            continue;
        add_message(&h, TB_ROLE_USER, typed_text(line, (size_t)length));
        const tb_status status = reply_to(&s, &h);
        /* A person can try again with another message, and keeps the chat so far. */
        if (status == TB_ERROR_ARGUMENT && is_typed) {
            fprintf(stderr, "tombac: %s\n", tb_last_error());
            drop_message(&h);
        } else {
            check(status, NULL);
        }
    }
    fputs(is_typed ? "\n" : "", stderr);
    while (h.count)
        drop_message(&h);
    free(h.messages);
    free(line);
    close_speaker(&s);
}
