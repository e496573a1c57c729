/* Continues a text with a language model: generate model.gguf "The capital of France is" */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombac/text.h>
#include <tombac/tombac.h>

static void check(tb_status status) {
    if (status != TB_OK) {
        fprintf(stderr, "%s\n", tb_last_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: generate MODEL PROMPT\n");
        return 2;
    }
    tb_model *model;
    tb_tokenizer *tokenizer;
    tb_generator *generator;
    check(tb_load(argv[1], NULL, &model));
    check(tb_tokenizer_create(model, &tokenizer));
    check(tb_generator_create(model, NULL, &generator));

    tb_tokens prompt;
    check(tb_tokenize(tokenizer, argv[2], strlen(argv[2]), TB_ADD_START, &prompt));
    const tb_tokens *stops = tb_tokenizer_stop_tokens(tokenizer);
    const tb_sampling greedy = {.size = sizeof greedy,
                                .most_tokens = 32,
                                .stop_count = (int)stops->count,
                                .stop_tokens = stops->ids};
    check(tb_generator_start(generator, 0, prompt.count, prompt.ids, &greedy, NULL));

    /* The last turn has no token, and so ends the stream. */
    tb_text_stream stream = {0};
    for (int32_t token = 0; token >= 0;) {
        char *text;
        size_t length;
        check(tb_generator_step(generator, &token));
        check(tb_detokenize(tokenizer, token >= 0, &token, &stream, &text, &length));
        fwrite(text, 1, length, stdout);
        tb_text_free(text);
    }

    tb_tokens_free(&prompt);
    tb_generator_free(generator);
    tb_tokenizer_free(tokenizer);
    tb_model_free(model);
    return 0;
}
