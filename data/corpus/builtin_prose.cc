#include "data/corpus/builtin_prose.h"

#include <map>

#include "base/random.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr int kSentenceCount = 12000;
constexpr size_t kLineWidth = 72;

// A context-free grammar. '|' separates a rule's alternatives, and <name> expands another rule.
constexpr std::pair<std::string_view, std::string_view> kRules[] = {
    {"sentence",
     "<clause>.|<clause>.|<when>, <clause>.|<clause>, <link> <clause>.|<clause>; <clause>.|"
     "<though> <clause>, <clause>.|\"<speech>,\" <said> <person>.|\"<query>?\" asked <person>.|"
     "it was <quality> <where>, <link> <clause>.|there was <thing> <where>, and <thing> besides.|"
     "<person>, who <deed>, <deed> <when>.|<query>?|how <quality> the <noun> looked <when>!|"
     "by <year> the <land> had <number> <plural> and hardly any <stuff>.|"
     "nobody could say why <clause>.|<person> <thought> that <clause>.|"
     "<stuff> cost <number> shillings <when>, which <person> thought <quality>.|"
     "the <room> was <quality>, and smelt of <stuff>.|<name> <thought> that <clause>."},
    {"clause",
     "<person> <deed>|<person> <deed> <where>|<person> <how> <deed>|<thing> <happened> <where>|"
     "the <plural> <happened> <when>|<person> <deed> and <deed>|<thing> seemed <quality>|"
     "the <noun> of the <land> was <quality>|<person> had never <seen> so much <stuff>"},
    {"deed",
     "<handled> <thing>|<handled> the <plural>|<handled> some <stuff>|<met> <person>|<idled>|"
     "<idled> <how>|spoke of <idea>|<walked> <toward> the <land>|wrote to <person> about <idea>|"
     "tried to <do> <thing>|refused to <do> the <noun>|<walked> <toward> the <quality> <land>"},
    {"speech",
     "I shall <do> <thing> <when>|You must not <do> the <noun>|We have no <stuff> left|"
     "That is a matter of <idea>|They say that <clause>|It is too <quality> for <plural>"},
    {"query",
     "Why should <person> <do> the <noun>|Who would <do> <thing> <when>|What is <idea> worth|"
     "Where can one find <stuff>|Is the <noun> still <quality>|Have you <seen> the <plural>"},
    {"person",
     "the <trade>|the <trade>|the <temper> <trade>|<title> <surname>|<surname>|he|she|they|"
     "the <trade>'s <kin>|her <kin>|his <temper> <kin>|old <surname>"},
    {"thing",
     "the <noun>|the <quality> <noun>|his <noun>|her <colour> <noun>|another <noun>|"
     "one <colour> <noun>|that <quality> <noun>|<number> <plural>"},
    {"where",
     "<near> the <land>|<near> the <quality> <land>|<near> the <noun>|in <town>|"
     "on the road to <town>|far from <town>|<near> the <room> door"},
    {"when",
     "at dawn|by noon|that evening|before supper|after the <event>|during the <event>|all <season>|"
     "late in <season>|for <number> days|<number> years later|once more|on <day>|until midnight"},
    {"name", "Mary|John|Daniel|Sandra|Bill|Fred|Jeff|Julie"},
    {"room", "garden|kitchen|office|hallway|bedroom|bathroom|school|park"},
    {"title", "Captain|Doctor|Aunt|Uncle|Miss|Father|Lady|Judge|Widow|Sergeant"},
    {"surname", "<stem><ending>"},
    {"town", "<stem><place>"},
    {"stem",
     "Ash|Black|Brad|Cald|Dun|Elm|Fair|Gold|Hart|Kings|Lang|Mar|North|Oak|Pen|Red|Stan|"
     "Thorn|Wake|Whit|Wood|Yar"},
    {"ending", "ley|by|more|well|worth|er|ridge|croft|ham|son"},
    {"place", "ton|ford|bury|mouth|field|bridge|haven|wick|gate|minster"},
    {"trade",
     "miller|sailor|clerk|shepherd|weaver|stranger|priest|baker|soldier|nurse|tailor|farmer|pilot|"
     "lawyer|painter|widow|merchant|cook|student|mason|ferryman|surveyor|printer|landlady|porter|"
     "blacksmith|governess|fiddler|banker|poacher|astronomer|coachman|apprentice|magistrate"},
    {"kin", "brother|sister|cousin|daughter|son|mother|nephew|neighbour|partner|servant|friend"},
    {"temper",
     "young|weary|cheerful|silent|anxious|proud|patient|stubborn|honest|timid|clever|"
     "gloomy|generous|careless|solemn|restless"},
    {"noun",
     "letter|lantern|boat|clock|ledger|coat|basket|bell|map|window|ladder|candle|wagon|key|mirror|"
     "rope|kettle|portrait|fence|saddle|chest|violin|newspaper|hammer|curtain|bottle|purse|table|"
     "engine|sail|blanket|compass|gate|roof|chimney|parcel|ribbon|plough|barrel|telescope|anchor|"
     "stove|bench|whistle|glove|wheel|banner|cradle|needle|shovel"},
    {"plural",
     "horses|crows|bells|ships|children|papers|candles|sheep|stones|leaves|coins|travellers|bees|"
     "nets|books|shadows|lamps|pears|barges|fields|cattle|swallows|tools|boots|voices|apples"},
    {"stuff",
     "bread|salt|coal|wool|tea|timber|ink|rain|smoke|silver|barley|honey|tobacco|iron|"
     "linen|cider|snow|paint|soap|milk"},
    {"idea",
     "justice|money|the weather|courage|old debts|the law|marriage|luck|politics|music|"
     "the future|duty|trade|friendship|geometry|the past"},
    {"land",
     "river|harbour|valley|market|bridge|forest|church|mill|hill|village|coast|meadow|quarry|inn|"
     "island|marsh|orchard|tower|canal|station|moor|square|lighthouse|barn|cliff|parish|library"},
    {"event", "storm|harvest|wedding|trial|fair|flood|war|sermon|election|auction|funeral|voyage"},
    {"season", "spring|summer|autumn|winter|March|June|October|December"},
    {"day", "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"},
    {"number", "two|three|four|five|six|seven|nine|twelve|twenty|forty|<digit><digit>"},
    {"year", "17<digit><digit>|18<digit><digit>"},
    {"digit", "1|2|3|4|5|6|7|8|9"},
    {"quality",
     "quiet|cold|narrow|heavy|bright|ancient|empty|damp|crooked|splendid|shabby|distant|warm|dark|"
     "small|broad|strange|useless|familiar|fragile|dusty|handsome|plain|rough|steep|curious|dear"},
    {"colour", "red|green|grey|white|black|blue|yellow|brown|golden|faded"},
    {"handled",
     "mended|sold|bought|painted|examined|counted|hid|opened|carried|borrowed|polished|burned|lost|"
     "found|weighed|admired|wrapped|ordered|forgot|described|measured|took|dropped|left|moved"},
    {"do", "mend|sell|buy|paint|examine|hide|open|carry|borrow|burn|keep|weigh|move|return|trust"},
    {"met", "greeted|followed|thanked|warned|visited|ignored|paid|answered|doubted|forgave|hired"},
    {"idled",
     "waited|laughed|slept|listened|sang|hesitated|wept|worked|prayed|grumbled|sat down|"
     "stood still|said nothing|looked away|went on reading"},
    {"walked", "walked|rode|hurried|wandered|drove|rowed|climbed|crept|went|travelled|marched"},
    {"happened",
     "vanished|creaked|gleamed|fell|remained|trembled|appeared|drifted|lay forgotten|"
     "stood|swayed|arrived|grew wet|caught the light"},
    {"seen", "seen|wanted|owned|needed|noticed|imagined|sold"},
    {"thought", "believed|feared|hoped|supposed|remembered|insisted|heard|wrote|suspected|knew"},
    {"said", "said|replied|whispered|cried|muttered|added|observed"},
    {"how", "slowly|gladly|quietly|at last|often|seldom|carefully|suddenly|never|proudly|again"},
    {"toward", "toward|past|across|along|through|around|beyond|down to|away from"},
    {"near", "near|beside|behind|under|above|by|opposite|outside|below"},
    {"link", "and|but|so|for|yet|while|because|although|until"},
    {"though", "when|if|since|though|as soon as|before|after|whenever"},
};

class Grammar {
 public:
  Grammar() {
    for (const auto& [name, choices] : kRules) rules_[name] = SplitString(choices, '|');
  }

  // Appends a random expansion of `rule` to `out`.
  void ExpandRule(std::string_view rule, Rng& rng, std::string& out) const {
    const std::vector<std::string_view>& choices = rules_.at(rule);
    std::string_view text = choices[rng.NextIndex(std::ssize(choices))];
    for (size_t open = text.find('<'); open != std::string_view::npos; open = text.find('<')) {
      const size_t close = text.find('>');
      out += text.substr(0, open);
      ExpandRule(text.substr(open + 1, close - open - 1), rng, out);
      text.remove_prefix(close + 1);
    }
    out += text;
  }

 private:
  std::map<std::string_view, std::vector<std::string_view>> rules_;
};

}  // namespace

void GenerateProse(Split split, const SentenceSink& sink) {
  const Grammar grammar;
  Rng rng(DeriveSeed(HashText("prose"), split));
  size_t column = 0;
  for (int sentence_count = 0; sentence_count < kSentenceCount;) {
    std::string sentence = " ";
    grammar.ExpandRule("sentence", rng, sentence);
    if (IsLetter(sentence[1]) && !IsUpper(sentence[1])) sentence[1] += 'A' - 'a';
    // A sentence's hash decides its split, so the splits are disjoint.
    if ((HashText(sentence) % 2 == 0) != (split == Split::kTest)) continue;
    // Wrap the lines, as in a book.
    for (size_t offset = 1; offset < sentence.size(); ++offset) {
      if (++column < kLineWidth || sentence[offset] != ' ') continue;
      sentence[offset] = '\n';
      column = 0;
    }
    sink(sentence);
    ++sentence_count;
  }
}

}  // namespace baton
