/* Opens any bytes as a GGUF model, and has it tokenize, chat and generate. */
#include "formats/gguf/gguf.h"
#include "model.h"
#include "tombac/generate.h"
#include "tombac/text.h"

static void speak(tb_model *model, const tb_tokens *prompt) {
    const tb_generator_desc desc = {.size = sizeof desc, .context = 4};
    tb_generator *generator;
    int32_t token;
    if (prompt->count > 1 && succeeded(tb_generator_create(model, &desc, &generator))) {
        if (succeeded(tb_generator_start(generator, 0, 2, prompt->ids, NULL, NULL)))
            succeeded(tb_generator_step(generator, &token));
        tb_generator_free(generator);
    }
}

static void use_text(tb_model *model, const tb_tokenizer *tokenizer) {
    static const char typed[] = " abc<s>  \xc3\xa9's 12\n<|im_end|></think>\xf0\x9f\x98\x80";
    const tb_string text = {typed, sizeof typed - 1};
    const tb_message chat[] = {{TB_ROLE_SYSTEM, text},
                               {TB_ROLE_USER, text},
                               {TB_ROLE_ASSISTANT, text},
                               {TB_ROLE_USER, text}};
    tb_tokens tokens;
    succeeded(tb_tokenize_chat(tokenizer, TBI_COUNT(chat), chat, &tokens));
    tb_tokens_free(&tokens);
    succeeded(tb_tokenize(tokenizer, text.bytes, text.length, TB_READ_CONTROLS, &tokens));
    speak(model, &tokens);
    tb_tokens_free(&tokens);
    tb_text_stream stream = {0};
    char *words;
    size_t length;
    for (int32_t id = 0; succeeded(tb_detokenize(tokenizer, 1, &id, &stream, &words, &length));
         id++)
        tb_text_free(words);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tb_options options = small_cpu();
    tb_model *model;
    tb_tokenizer *tokenizer;
    if (!tbi_is_gguf_file(&(tbi_file){data, size}) ||
        !succeeded(tb_load_memory(data, size, &options, &model)))
        return 0;
    if (succeeded(tb_tokenizer_create(model, &tokenizer))) {
        use_text(model, tokenizer);
        tb_tokenizer_free(tokenizer);
    }
    run_once(model, true);
    tb_model_free(model);
    return 0;
}
