// The files of timings, and the shapes that they name.

#include "tools/fit/Timings.h"

#include "octile/error.hpp"

#include <fstream>

#include <gmock/gmock.h>
#include <unistd.h>

namespace octile::fit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class TimingsFile : public testing::Test {
protected:
  ~TimingsFile() override { std::filesystem::remove(path); }

  std::string path = testing::TempDir() + "timings-" + std::to_string(getpid()) + ".csv";
  Card card = {"Some card, rev. 2", 132, 3352};
  Directives schedule = splitDirectives("schedule dense {\n  tile m 64, n 32\n  split 2\n}\n");
  Race race = {{&findFamily("masked"), 8, 512, 1024, 20}, {{schedule, 0, 12.5}, {schedule, 8, 14}}};
};

TEST_F(TimingsFile, ReadsBackWhatWasAppended) {
  Race next = race;
  next.shape.tokens = 21;
  appendRace(path, card, race);
  appendRace(path, card, next);

  Timings timings = readTimings(path);
  EXPECT_EQ(timings.card, card);
  ASSERT_EQ(timings.races.size(), 2U);
  EXPECT_EQ(timings.races[1].shape, next.shape);
  ASSERT_EQ(timings.races[1].timings.size(), 2U);
  const Timing &last = timings.races[1].timings[1];
  EXPECT_EQ(joinDirectives(last.schedule), "split 2; tile m 64, n 32");
  EXPECT_EQ(last.spilledBytes, 8);
  EXPECT_EQ(last.microseconds, 14);
}

TEST_F(TimingsFile, TakesNoRowsOfAnotherCard) {
  appendRace(path, card, race);
  card.smCount = 114;
  EXPECT_THAT([&] { appendRace(path, card, race); },
              ThrowsMessage<Error>(HasSubstr("another card")));
}

TEST_F(TimingsFile, NamesTheLineOfAMistake) {
  for (auto [row, message] : {std::pair("decode,1,64,128", ":6: expected 9 cells, not 4"),
                              {"dense,1,64,128,1,2.5,0,1,m 8", ":6: 'dense' is not a family"},
                              {"decode,0,64,128,1,2.5,0,1,m 8", ":6: experts is '0'"},
                              {"decode,1,64,128,1,nan,0,1,m 8", ":6: microseconds is 'nan'"}}) {
    std::filesystem::remove(path);
    appendRace(path, card, race);
    std::ofstream(path, std::ios::app) << row << '\n';
    EXPECT_THAT([&] { readTimings(path); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(Shape, SpreadsTokensAboutTheirMean) {
  Shape ragged = {&findFamily("ragged"), 3, 512, 512, 120};
  EXPECT_THAT(ragged.tokenCounts(), ElementsAre(96, 120, 144));
  EXPECT_EQ(ragged.hints(), (NamedSizes{{"M", 360}, {"m", 120}}));

  Shape padded = ragged;
  padded.family = &findFamily("padded");
  EXPECT_EQ(padded.hints(), (NamedSizes{{"M", 128 + 128 + 256}}));
}

} // namespace
} // namespace octile::fit
