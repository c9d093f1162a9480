// However an editor saves a spec, it means the same, and its errors point at the right place.

#include "dsl/Frontend.h"
#include "tests/unit/dsl/Support.h"

#include <gmock/gmock.h>

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

namespace octile::dsl::test {
namespace {

/// The IR of every kernel, or the diagnostic as the user reads it.
std::string compile(const std::string &text, const std::string &schedules = "") {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text, "spec.oct"), {});
  Selection selection;
  if (!schedules.empty())
    selection.schedule = schedules;
  std::string result;
  llvm::raw_string_ostream out(result);
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    out << renderDiagnostic(diagnostic, sources);
  });
  if (std::optional<Spec> spec = readSpec(sources, selection, context))
    for (const Kernel &kernel : spec->kernels)
      buildAlg(kernel, {}, {}, context)->print(out);
  return result;
}

std::string replaceAll(const std::string &text, char from, const std::string &to) {
  std::string result;
  for (char byte : text)
    result += byte == from ? to : std::string(1, byte);
  return result;
}

TEST(Text, EveryWayToSaveAnExampleGivesTheSameIr) {
  for (const std::string &path : examplePaths()) {
    std::string clean = readFile(path);
    std::string expected = compile(clean);
    // IR that fails to verify is printed in the generic form.
    ASSERT_THAT(expected, StartsWith("module {\n  alg.kernel")) << path;
    std::map<std::string, std::string> variants = {
        {"byte-order mark", "\xef\xbb\xbf" + clean},
        {"CRLF", replaceAll(clean, '\n', "\r\n")},
        {"CR", replaceAll(clean, '\n', "\r")},
        {"tabs", replaceAll(clean, ' ', "\t")},
        {"no-break spaces", replaceAll(clean, ' ', "\u00a0")},
        {"no final newline", clean.substr(0, clean.size() - 1)},
        {"blank lines", replaceAll(clean, '\n', " \n\n")},
        {"Chinese comments", replaceAll(clean, '\n', "\u3000# 注释：缩放，求和（分块）\n")},
        {"comments in GBK", replaceAll(clean, '\n', " # \xd7\xa2\xca\xcd\n")}};
    for (const auto &[name, text] : variants)
      EXPECT_EQ(compile(text), expected) << path << " with " << name;
  }
}

TEST(Text, AnErrorHasTheSamePlaceUnderAnyLineEnd) {
  std::string text = "fn f(x) = x\n\nfn g(x) = y\nkernel k() -> (y: f32[]) { y[] = 1 }\n";
  std::string expected = "spec.oct:3:11: error: unknown name 'y'\n"
                         "fn g(x) = y\n"
                         "          ^\n"
                         "note: the parameters are: x\n";
  EXPECT_EQ(compile(text), expected);
  EXPECT_EQ(compile("\xef\xbb\xbf" + replaceAll(text, '\n', "\r\n")), expected);
}

TEST(Text, TheCaretAllowsForTabsAndWideCharacters) {
  EXPECT_THAT(compile("\tfn\u3000$ # 注释"),
              EndsWith("\n        fn\u3000$ # 注释\n            ^\n"));
}

TEST(Text, ALongLineIsCutAroundTheError) {
  std::string message = compile(std::string(5000, ' ') + "$" + std::string(5000, 'x'));
  EXPECT_THAT(message, HasSubstr("spec.oct:1:5001: "));
  EXPECT_LT(message.size(), 500U);
}

TEST(Text, ControlCharactersNeverReachTheTerminal) {
  EXPECT_THAT(compile("$ # \x1b[2J"), HasSubstr("$ # ?[2J\n"));
}

TEST(Text, ASelectionReplacesTheSchedules) {
  std::string dense = readFile("examples/dense.oct");
  std::string ir = compile(dense, "schedule dense { stages 3 }");
  EXPECT_THAT(ir, HasSubstr(R"(alg.directive "stages" [""] [3])"));
  EXPECT_THAT(ir, testing::Not(HasSubstr("cluster")));
  EXPECT_THAT(compile(dense, dense),
              StartsWith("<schedule>:2:8: error: expected only schedules, not a kernel\nkernel"));
}

} // namespace
} // namespace octile::dsl::test
