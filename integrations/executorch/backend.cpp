// tombac as a back end of ExecuTorch's runtime. Linking or loading this file registers it.
//
// ExecuTorch has no stable binary interface, so this is shipped as source and is compiled against
// the ExecuTorch that will run it.
#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>
#include <tombac/tombac.h>

namespace {

using namespace executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::SizesType;
using executorch::aten::Tensor;

// The log is ExecuTorch's only way to give a reason.
#define REQUIRE(condition, error, ...) \
    ET_CHECK_OR_RETURN_ERROR(condition, error, "tombac: " __VA_ARGS__)

Error report(tb_status status) {
    if (status == TB_OK)
        return Error::Ok;
    ET_LOG(Error, "tombac: %s", tb_last_error());
    switch (status) {
    case TB_ERROR_ARGUMENT:
    case TB_ERROR_DATA: return Error::InvalidArgument;
    case TB_ERROR_UNSUPPORTED: return Error::NotSupported;
    case TB_ERROR_FORMAT: return Error::InvalidProgram;
    case TB_ERROR_MEMORY: return Error::MemoryAllocationFailed;
    case TB_ERROR_UNAVAILABLE: return Error::DelegateInvalidCompatibility;
    default: return Error::Internal;
    }
}

// Options as text, as compile specs hold them. An empty value says nothing.
using Settings = std::map<std::string, std::string>;

const std::string trust_key = "trust_saved_code";

Error add_options(Span<const BackendOption> options, Settings &settings) {
    for (const BackendOption &option : options) {
        std::string key = option.key;
        const bool *flag = std::get_if<bool>(&option.value);
        const int *number = std::get_if<int>(&option.value);
        const auto *text = std::get_if<std::array<char, kMaxOptionValueLength>>(&option.value);
        REQUIRE(key == "device" || key == "precision" || key == "threads" || key == trust_key,
                InvalidArgument,
                "\"%s\" is no option; there are device, precision, threads and trust_saved_code",
                option.key);
        REQUIRE((key == trust_key) == (flag != nullptr), InvalidArgument,
                "the option \"%s\" is %s flag", option.key, flag ? "no" : "a");
        settings[key] = text ? text->data() : std::to_string(flag ? *flag : *number);
    }
    return Error::Ok;
}

// Keys that it does not know are other tools' compile specs, such as the MPS exporter's.
Error parse(const Settings &settings, tb_options &options) {
    static const std::map<std::string, tb_precision> precisions = {{"fp32", TB_PRECISION_FP32},
                                                                   {"tf32", TB_PRECISION_TF32},
                                                                   {"fp16", TB_PRECISION_FP16},
                                                                   {"bf16", TB_PRECISION_BF16}};
    for (const auto &[key, value] : settings) {
        if (value.empty())
            continue;
        if (key == trust_key) {
            options.trust_saved_code = value == "1";
        } else if (key == "device" && value != "auto") { // which the load itself decides
            ET_CHECK_OK_OR_RETURN_ERROR(report(tb_device_open(value.c_str(), &options.device)));
        } else if (key == "precision") {
            REQUIRE(precisions.count(value), InvalidArgument,
                    "the precision is \"%s\"; expected fp32, tf32, fp16 or bf16", value.c_str());
            options.precision = precisions.at(value);
        } else if (key == "threads") {
            const char *end = value.data() + value.size();
            auto parsed = std::from_chars(value.data(), end, options.threads);
            REQUIRE(parsed.ec == std::errc() && parsed.ptr == end && options.threads >= 0,
                    InvalidArgument, "threads is \"%s\"; expected a count", value.c_str());
        }
    }
    return Error::Ok;
}

void overlay(const Settings &upper, Settings &lower) {
    for (const auto &[key, value] : upper)
        if (!value.empty())
            lower[key] = value;
}

tb_dtype dtype_of(ScalarType type) {
    switch (type) {
    case ScalarType::Bool: return TB_BOOL;
    case ScalarType::Byte: return TB_U8;
    case ScalarType::Char: return TB_I8;
    case ScalarType::UInt16: return TB_U16;
    case ScalarType::Short: return TB_I16;
    case ScalarType::UInt32: return TB_U32;
    case ScalarType::Int: return TB_I32;
    case ScalarType::UInt64: return TB_U64;
    case ScalarType::Long: return TB_I64;
    case ScalarType::Half: return TB_F16;
    case ScalarType::BFloat16: return TB_BF16;
    case ScalarType::Float: return TB_F32;
    case ScalarType::Double: return TB_F64;
    case ScalarType::ComplexFloat: return TB_C64;
    case ScalarType::Float8_e4m3fn: return TB_F8_E4M3;
    case ScalarType::Float8_e5m2: return TB_F8_E5M2;
    default: return TB_DTYPE_NONE;
    }
}

// A view of ExecuTorch's memory. Its strides carry the dim order.
Error borrow(const Tensor &tensor, tb_tensor **view) {
    tb_tensor_desc desc{};
    desc.size = sizeof desc;
    desc.dtype = dtype_of(tensor.scalar_type());
    desc.rank = static_cast<int>(tensor.dim());
    desc.data = tensor.mutable_data_ptr();
    REQUIRE(desc.dtype, NotSupported, "a tensor is of %s", toString(tensor.scalar_type()));
    REQUIRE(desc.rank <= TB_MAX_RANK, NotSupported, "a tensor has %d axes", desc.rank);
    REQUIRE(desc.data || !tensor.numel(), InvalidArgument, "a tensor has been given no memory");
    int64_t shape[TB_MAX_RANK], strides[TB_MAX_RANK];
    std::copy_n(tensor.sizes().begin(), desc.rank, shape);
    std::copy_n(tensor.strides().begin(), desc.rank, strides);
    desc.shape = shape;
    desc.strides = strides;
    return report(tb_tensor_create_from(&desc, view));
}

Error take_input(const EValue &value, tb_tensor **input) {
    if (value.isTensor())
        return borrow(value.toTensor(), input);
    REQUIRE(value.isInt(), InvalidArgument, "an input is neither a tensor nor an integer");
    // A file chooses its graph by shapes, so a size comes as the shape of an empty tensor.
    int64_t size = value.toInt();
    int64_t shape[] = {std::max<int64_t>(size, 0), std::max<int64_t>(-size, 0), 0};
    return report(tb_tensor_create(nullptr, TB_U8, 3, shape, nullptr, input));
}

// Says whether a run can write the output itself. The MPS exporter drops conversions, so a result
// may have another dtype.
bool fits(const tb_model *model, int index, const Tensor &output) {
    tb_port port{};
    port.size = sizeof port;
    return output.shape_dynamism() == TensorShapeDynamism::STATIC &&
           tb_model_output(model, index, &port) == TB_OK &&
           port.dtype == dtype_of(output.scalar_type());
}

// Gives any other output the result's shape and elements.
Error deliver(const tb_tensor *result, Tensor &output) {
    int rank = tb_tensor_rank(result);
    SizesType sizes[TB_MAX_RANK];
    std::copy_n(tb_tensor_shape(result), rank, sizes);
    ET_CHECK_OK_OR_RETURN_ERROR(resize_tensor(output, {sizes, static_cast<size_t>(rank)}));
    REQUIRE(output.const_data_ptr() || !output.numel(), InvalidArgument,
            "a tensor has been given no memory");
    int64_t order[TB_MAX_RANK];
    std::copy_n(output.dim_order().begin(), rank, order);
    tb_graph *call = tb_call_begin(nullptr);
    tb_value value = tb_cast(call, tb_use(call, result), dtype_of(output.scalar_type()));
    tb_tensor *ordered = nullptr;
    tb_status status = tb_call_end(call, tb_permute(call, value, rank, order), &ordered);
    if (status == TB_OK)
        status = tb_tensor_read(ordered, output.mutable_data_ptr(), output.nbytes(), nullptr);
    Error error = report(status);
    tb_tensor_free(ordered);
    return error;
}

// One call of one loaded method. The mutable buffers that it holds are the model's last inputs and
// outputs, and ExecuTorch passes none of them.
struct Delegate {
    std::unique_ptr<tb_model, decltype(&tb_model_free)> model{nullptr, tb_model_free};
    std::unique_ptr<tb_state, decltype(&tb_state_free)> state{nullptr, tb_state_free};
    int held = 0;
};

Error hold_buffers(Delegate &delegate) {
    tb_model *model = delegate.model.get();
    for (int i = 0; i < tb_model_output_count(model); i++)
        delegate.held += tb_model_tied_input(model, i) >= 0;
    tb_state *state = nullptr;
    tb_status status = delegate.held ? tb_state_create(model, nullptr, &state) : TB_OK;
    delegate.state.reset(state);
    return report(status);
}

// `tensors` has a null for each argument. The caller frees whatever it holds afterwards.
Error run(const Delegate &delegate, Span<EValue *> args, tb_tensor **tensors) {
    tb_model *model = delegate.model.get();
    int inputs = tb_model_input_count(model) - delegate.held;
    int outputs = tb_model_output_count(model) - delegate.held;
    int count = inputs + outputs;
    REQUIRE(args.size() == static_cast<size_t>(count), InvalidProgram,
            "the model has %d inputs and %d outputs, but is called with %zu values", inputs,
            outputs, args.size());
    for (int i = 0; i < inputs; i++)
        ET_CHECK_OK_OR_RETURN_ERROR(take_input(*args[i], &tensors[i]));
    for (int i = inputs; i < count; i++) {
        REQUIRE(args[i]->isTensor(), InvalidProgram, "output %d is no tensor", i - inputs);
        if (fits(model, i - inputs, args[i]->toTensor()))
            ET_CHECK_OK_OR_RETURN_ERROR(borrow(args[i]->toTensor(), &tensors[i]));
    }
    ET_CHECK_OK_OR_RETURN_ERROR(report(
        delegate.state ? tb_state_run(delegate.state.get(), inputs, tensors, outputs,
                                      tensors + inputs, nullptr)
                       : tb_run(model, inputs, tensors, outputs, tensors + inputs, nullptr)));
    for (int i = inputs; i < count; i++)
        if (!fits(model, i - inputs, args[i]->toTensor()))
            ET_CHECK_OK_OR_RETURN_ERROR(deliver(tensors[i], args[i]->toTensor()));
    return Error::Ok;
}

// A handle is a Delegate. Any number of threads may load and run methods at once.
class TombacBackend final : public BackendInterface {
  public:
    bool is_available() const override {
        return true;
    }

    Error set_option(BackendOptionContext &, const Span<BackendOption> &options) override {
        std::lock_guard<std::mutex> guard(lock_);
        Settings changed = settings_;
        tb_options checked{};
        ET_CHECK_OK_OR_RETURN_ERROR(add_options({options.data(), options.size()}, changed));
        ET_CHECK_OK_OR_RETURN_ERROR(parse(changed, checked));
        settings_ = changed;
        return Error::Ok;
    }

    Result<DelegateHandle *> init(BackendInitContext &context, FreeableBuffer *blob,
                                  ArrayRef<CompileSpec> specs) const override {
        Settings settings, for_this_load;
        for (const CompileSpec &spec : specs)
            settings[spec.key].assign(static_cast<char *>(spec.value.buffer), spec.value.nbytes);
        settings.erase(trust_key); // a file cannot vouch for itself
        {
            std::lock_guard<std::mutex> guard(lock_);
            overlay(settings_, settings);
        }
        ET_CHECK_OK_OR_RETURN_ERROR(add_options(context.runtime_specs(), for_this_load));
        overlay(for_this_load, settings);

        tb_options options{};
        options.size = sizeof options;
        tb_model *model = nullptr;
        ET_CHECK_OK_OR_RETURN_ERROR(parse(settings, options));
        ET_CHECK_OK_OR_RETURN_ERROR(
            report(tb_load_memory(blob->data(), blob->size(), &options, &model)));
        auto delegate = std::make_unique<Delegate>();
        delegate->model.reset(model);
        ET_CHECK_OK_OR_RETURN_ERROR(hold_buffers(*delegate));
        blob->Free();
        if (const char *reason =
                options.device ? nullptr : tb_device_passed_over(tb_model_device(model)))
            ET_LOG(Info, "tombac: %s", reason);
        return delegate.release();
    }

    Error execute(BackendExecutionContext &, DelegateHandle *handle,
                  Span<EValue *> args) const override {
        std::vector<tb_tensor *> tensors(args.size());
        Error error = run(*static_cast<Delegate *>(handle), args, tensors.data());
        for (tb_tensor *tensor : tensors)
            tb_tensor_free(tensor);
        return error;
    }

    void destroy(DelegateHandle *handle) const override {
        delete static_cast<Delegate *>(handle);
    }

  private:
    mutable std::mutex lock_;
    Settings settings_; // for every load in the process
};

// Never destroyed, since a method that outlives main() still calls destroy().
TombacBackend *const backend = new TombacBackend;
[[maybe_unused]] const Error registered = register_backend({"TombacBackend", backend});
// This fails, and no harm is done, in a runtime that has Apple's own.
[[maybe_unused]] const Error registered_as_mps = register_backend({"MPSBackend", backend});

} // namespace

// For tombac.executorch.register(): ExecuTorch's Python binding has no call that sets options.
extern "C" __attribute__((visibility("default"))) Error
tbi_executorch_configure(const char *device, const char *precision, const char *threads,
                         bool trust_saved_code) {
    BackendOptions<4> options;
    options.set_option("device", device);
    options.set_option("precision", precision);
    options.set_option("threads", threads);
    options.set_option("trust_saved_code", trust_saved_code);
    return set_option("TombacBackend", options.view());
}
