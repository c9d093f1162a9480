// Tests the parsing of the command line.

#include "tools/octile/Arguments.h"

#include <gmock/gmock.h>

namespace octile::cli {
namespace {

using ::testing::HasSubstr;
using Words = std::vector<std::string_view>;

SizeValues sizesOf(Words words) {
  words.insert(words.begin(), {"compile", "a.oct"});
  return parseArguments(words).sizes;
}

std::string misuseOf(const Words &words) {
  try {
    parseArguments(words);
    return "no error";
  } catch (const UsageError &error) {
    return error.what();
  }
}

TEST(ArgumentsTest, TakesSizesWithSpacesAndRepeats) {
  SizeValues both = {{"K", 128}, {"N", 64}};
  EXPECT_EQ(sizesOf({"--size", "N=64,K=128"}), both);
  EXPECT_EQ(sizesOf({"--size=N=64,K=128,"}), both);
  EXPECT_EQ(sizesOf({"--size", " N = 64 , K = 128 "}), both);
  EXPECT_EQ(sizesOf({"--size", "N=64,", "K=128"}), both);
  EXPECT_EQ(sizesOf({"--size", "N=64", "K=128"}), both);
  EXPECT_EQ(sizesOf({"--size", "N=64", "--size", "K=128", "--size", "N=64"}), both);
}

TEST(ArgumentsTest, FindsTheSpecAfterAListOfSizes) {
  EXPECT_EQ(parseArguments(Words{"run", "--size", "N=1", "K=2", "a.oct"}).file, "a.oct");
  EXPECT_EQ(parseArguments(Words{"run", "--size", "N=1", "n=1.oct"}).file, "n=1.oct");
}

TEST(ArgumentsTest, SaysWhatIsWrongWithASize) {
  auto with = [](std::string_view sizes) { return misuseOf({"run", "a.oct", "--size", sizes}); };
  EXPECT_EQ(with("N=1,N=2"), "--size gives N two values, 1 and 2");
  EXPECT_EQ(with("N=-1"), "--size N got '-1'; expected an integer from 0 to 2147483647");
  EXPECT_THAT(with("N=4k"), HasSubstr("got '4k'"));
  EXPECT_THAT(with("N=99999999999999999999"), HasSubstr("expected an integer"));
  EXPECT_THAT(with("4096"), HasSubstr("expected a list such as N=4096,K=7168"));
  EXPECT_THAT(with("N=1，K=2"), HasSubstr("full-width comma"));
  EXPECT_THAT(with("N＝1"), HasSubstr("full-width equals sign"));
}

TEST(ArgumentsTest, SaysTheSameOfAListThatTheShellHasSplit) {
  auto with = [](std::string_view word) {
    return misuseOf({"run", "a.oct", "--size", "N=1", word});
  };
  EXPECT_THAT(with("K=-1"), HasSubstr("--size K got '-1'"));
  EXPECT_THAT(with("K=1.5"), HasSubstr("--size K got '1.5'"));
  EXPECT_THAT(with("，"), HasSubstr("full-width comma"));
}

TEST(ArgumentsTest, ReadsEachOptionOfRun) {
  Arguments arguments = parseArguments(Words{"run",
                                             "a.oct",
                                             "--kernel",
                                             "k",
                                             "--hint",
                                             "M=7",
                                             "--sms=4",
                                             "--seed",
                                             "9",
                                             "--device",
                                             "sim",
                                             "--batch-invariant",
                                             "--no-dependent-launch",
                                             "--schedule",
                                             "stages 3",
                                             "--inputs",
                                             "in",
                                             "--outputs",
                                             "out",
                                             "--no-check"});
  EXPECT_EQ(arguments.command, Command::Run);
  EXPECT_EQ(arguments.kernel, "k");
  EXPECT_EQ(arguments.hints.at("M"), 7);
  EXPECT_EQ(arguments.sms, 4);
  EXPECT_EQ(arguments.seed, 9);
  EXPECT_EQ(arguments.device, Device::Simulator);
  EXPECT_TRUE(arguments.batchInvariant);
  EXPECT_FALSE(arguments.dependentLaunch);
  EXPECT_EQ(arguments.schedule, "stages 3");
  EXPECT_EQ(arguments.inputs, "in");
  EXPECT_EQ(arguments.outputs, "out");
  EXPECT_FALSE(arguments.check);
}

TEST(ArgumentsTest, RefusesWrongUsage) {
  EXPECT_THAT(misuseOf({}), HasSubstr("no command given"));
  EXPECT_THAT(misuseOf({"build"}), HasSubstr("expected one of compile, run, bench, tune, explain"));
  EXPECT_THAT(misuseOf({"run"}), HasSubstr("no spec given"));
  EXPECT_THAT(misuseOf({"run", "a.oct", "b.oct"}), HasSubstr("got two files"));
  EXPECT_THAT(misuseOf({"run", "a.oct", "--emit", "ptx"}), HasSubstr("'run' has no option --emit"));
  EXPECT_THAT(misuseOf({"run", "a.oct", "--seed", "--no-check"}), HasSubstr("needs a value"));
  EXPECT_THAT(misuseOf({"run", "a.oct", "--no-check=1"}), HasSubstr("takes no value"));
  EXPECT_THAT(misuseOf({"compile", "a.oct", "-o", ""}), HasSubstr("empty value"));
}

} // namespace
} // namespace octile::cli
