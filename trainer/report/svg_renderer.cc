#include "trainer/report/svg_renderer.h"

#include <quickjs/quickjs.h>

#include <memory>
#include <stdexcept>

#include "trainer/report/page_assets.h"

namespace baton {
namespace {

// Owns one reference to a JavaScript value.
class ScriptValue {
 public:
  ScriptValue(JSContext* context, JSValue value) : context_(context), value_(value) {}
  ScriptValue(const ScriptValue&) = delete;
  ScriptValue& operator=(const ScriptValue&) = delete;
  ~ScriptValue() { JS_FreeValue(context_, value_); }

  JSValue get() const { return value_; }

  std::string ToString() const {
    size_t size = 0;
    const char* characters = JS_ToCStringLen(context_, &size, value_);
    if (characters == nullptr) throw std::bad_alloc();
    std::string text(characters, size);
    JS_FreeCString(context_, characters);
    return text;
  }

 private:
  JSContext* context_;
  JSValue value_;
};

// Takes ownership of the `result` of a QuickJS call, or throws the call's exception.
ScriptValue CheckScriptResult(JSContext* context, JSValue result) {
  if (!JS_IsException(result)) return {context, result};
  throw std::runtime_error("JavaScript failed: " +
                           ScriptValue(context, JS_GetException(context)).ToString());
}

ScriptValue EvaluateScript(JSContext* context, const std::string& script) {
  return CheckScriptResult(
      context, JS_Eval(context, script.c_str(), script.size(), "report", JS_EVAL_TYPE_GLOBAL));
}

// Calls the async `function`, and runs jobs until its promise has settled.
std::string CallAsyncFunction(JSContext* context, JSValue function, const std::string& text) {
  const ScriptValue argument =
      CheckScriptResult(context, JS_NewStringLen(context, text.data(), text.size()));
  JSValue arguments[] = {argument.get()};
  const ScriptValue promise =
      CheckScriptResult(context, JS_Call(context, function, JS_UNDEFINED, 1, arguments));
  JSContext* job_context = nullptr;
  while (JS_ExecutePendingJob(JS_GetRuntime(context), &job_context) > 0) continue;
  std::string result = ScriptValue(context, JS_PromiseResult(context, promise.get())).ToString();
  if (JS_PromiseState(context, promise.get()) != JS_PROMISE_FULFILLED)
    throw std::runtime_error("Vega failed on " + text.substr(0, 80) + "...: " + result);
  return result;
}

}  // namespace

std::vector<std::string> RenderSvgFiles(const std::vector<std::string>& figures) {
  const std::unique_ptr<JSRuntime, decltype(&JS_FreeRuntime)> runtime(JS_NewRuntime(),
                                                                      JS_FreeRuntime);
  if (!runtime) throw std::bad_alloc();
  const std::unique_ptr<JSContext, decltype(&JS_FreeContext)> context(JS_NewContext(runtime.get()),
                                                                      JS_FreeContext);
  if (!context) throw std::bad_alloc();

  const PageAssets assets = GetPageAssets();
  EvaluateScript(context.get(), std::string(assets.headless_script));
  EvaluateScript(context.get(), assets.libraries);
  EvaluateScript(context.get(), std::string(assets.theme));
  const ScriptValue render_svg = EvaluateScript(context.get(), "renderSvg");
  std::vector<std::string> files;
  files.reserve(figures.size());
  for (const std::string& figure : figures)
    files.push_back(CallAsyncFunction(context.get(), render_svg.get(), figure));
  return files;
}

}  // namespace baton
