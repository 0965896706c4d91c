// The words of needle keys, such as "amber-harbor". The lists are model-written. No word contains
// another of its list at either end, so a truncated key is never another key.
#pragma once

#include <string_view>

namespace baton {

// Each list has 2^kNeedleWordBits space-separated words.
inline constexpr int kNeedleWordBits = 7;

inline constexpr std::string_view kNeedleAdjectives =
    "agile amber ancient awkward bitter blunt bold brave breezy brief brisk bronze bumpy busy calm "
    "candid cheap chilly clean clever cloudy clumsy coarse cozy crisp cruel curly damp dense dizzy "
    "dull dusty eager early elder empty faint famous fancy fierce firm flat fluffy foggy fond "
    "formal frail fresh frozen gentle giant glad glossy golden grand greedy grim hairy handy harsh "
    "hasty heavy hollow humble hungry inky idle jolly keen lazy linen lively lonely loud loyal "
    "lucky "
    "mellow merry mighty mild misty modest moist muddy narrow neat nimble noble odd oval pale "
    "plump polite proud purple quick quiet rapid rare rigid ripe rosy rough round rusty salty "
    "sandy sharp shiny shy silent silky sleepy slim slow smooth soft sour spicy steep stern sturdy "
    "sunny swift tall tidy tiny vivid";

inline constexpr std::string_view kNeedleNouns =
    "acorn anchor apron arrow attic badge balloon banjo barrel basket beacon beetle bench blanket "
    "bottle bridge broom bucket button cabin cactus camel candle canoe canyon carpet castle cellar "
    "chapel cherry chimney circus cliff clock comet compass cottage crayon crown curtain desert "
    "dolphin donkey dragon drum eagle engine falcon feather fence ferry flute forest fossil "
    "fountain garlic glacier glove goblet guitar hammer harbor helmet hill island jacket jungle "
    "kettle kitten ladder lagoon lantern lemon lizard magnet maple marble meadow mirror monkey "
    "muffin napkin needle nest ocean onion orchard otter oyster paddle palace parrot pebble pencil "
    "pepper piano pillow pirate planet pocket puddle puzzle rabbit ribbon river rocket saddle "
    "sailor scarf shovel spider spoon statue temple tiger tomato tower trumpet tulip tunnel turtle "
    "valley violin wagon walnut whale window wizard";

}  // namespace baton
